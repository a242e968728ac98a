"""Snapshots of a `bailey run`, and pausing one. agent/test_agent_snapshots.py has the agent's."""

import json
import os
import random
import shutil
import signal
import time

import pytest

from harness import GUEST, REPOSITORY, descendants, status_of, wait_until
from layouts import Entry, layout_of
from stores import bytes_in, cache_of, inside, layers_in, running, snapshots_of, writable

pytestmark = pytest.mark.usefixtures("stores")
LISTING = """cd {}; find . -mindepth 1 | sort | while read -r path; do
    if [ -d "$path" ]; then stat -c '%n %a %u' "$path"; else stat -c '%N %F %a %u %s %Y' "$path"; fi
    [ ! -f "$path" ] || md5sum "$path"; done"""


def save(caller, sandbox, name):
    done = caller.verb("snapshot", "--json", sandbox, name)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def restored(caller, name, script, *flags):
    done = caller.run("--from", name, *flags, "sh", "-ec", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def names(caller):
    return [each["name"] for each in json.loads(caller.verb("snapshot", "list", "--json").stdout)]


def system(caller, kind, folder="t"):
    files = {f"{folder}/{name}": b"image" for name in ("a/a", "a/b/a", "b/a", "c")}
    return {"host": (), "image": writable(caller, files)[:2],
            "writable": writable(caller, files)}[kind]


@pytest.mark.lsm
@pytest.mark.parametrize("kind", ["host", "image", "writable"])
def test_a_snapshot_has_the_workspace_and_the_home_and_goes_on_alone(caller, kind):
    with running(caller, *system(caller, kind)) as sandbox:
        inside(caller, sandbox, "echo work >/workspace/file; echo home >~/file")
        assert save(caller, sandbox, "one")["writable_root"] == (kind == "writable")
        inside(caller, sandbox, "echo later >/workspace/file")
    for _ in range(2):
        assert restored(caller, "one", """cat /workspace/file ~/file; echo own >~/file
                                          touch /etc/new 2>/dev/null && echo writable || true""") \
            == "work\nhome\n" + "writable\n" * (kind == "writable")
    assert names(caller) == ["one"] and caller.verb("snapshot", "rm", "one").returncode == 0
    assert names(caller) == [] and layers_in(snapshots_of(caller)) == set()
    assert "no snapshot 'one'" in caller.run("--from", "one", "true").stderr


def random_steps(generator):
    def path():
        return "/".join(generator.choices("abc", k=generator.randint(1, 3)))

    steps = ["echo {n} >{0}", "echo {n} >>{0}", "mkdir -p {0}", "rm -rf {0}", "mv {0} {1}",
             "rm -rf {0}; mkdir {0}", "ln -s {1} {0}", "ln {0} {1}", "chmod 7{m}{m} {0}",
             "truncate -s {n}00 {0}", "mkdir -p {0}; echo {n} >{0}/a", "rm -rf {0}; echo {n} >{0}"]
    return "\n".join(generator.choice(steps).format(path(), path(), n=generator.randint(1, 99),
                                                    m=generator.choice("057")) for _ in range(6))


@pytest.mark.once
@pytest.mark.parametrize("kind, folder", [("host", "/workspace"), ("writable", "/t")])
def test_each_snapshot_of_random_changes_is_what_the_sandbox_had(caller, kind, folder):
    """Each sandbox takes several, and the next starts from the last of those."""
    generator, flags, had = random.Random(7), system(caller, kind), {}
    for generation in range(4):
        with running(caller, *flags) as sandbox:
            for name in (f"s{generation}-{number}" for number in range(8)):
                inside(caller, sandbox, f"cd {folder}; set +e; {random_steps(generator)}; true")
                had[name] = inside(caller, sandbox, LISTING.format(folder))
                save(caller, sandbox, name)
        flags = "--from", name
    assert len(set(had.values())) > 20
    assert {name: restored(caller, name, LISTING.format(folder)) for name in had} == had
    records = snapshots_of(caller).glob("records/*")
    assert max(len(json.loads(path.read_text())["layers"]) for path in records) == 4


def test_a_snapshot_takes_room_for_what_has_changed_since_the_last(caller):
    with running(caller, *writable(caller, {"base": os.urandom(4 << 20)})) as sandbox:
        assert save(caller, sandbox, "empty")["bytes"] == 0
        inside(caller, sandbox, """dd if=/dev/urandom of=/large bs=1M count=8
                                   truncate -s 400M /holes
                                   for n in $(seq 20); do ln /large /etc/link$n; done""")
        assert 8 << 20 < save(caller, sandbox, "large")["bytes"] < 9 << 20
        for number in range(10):
            inside(caller, sandbox, f"echo >/small{number}")
            save(caller, sandbox, f"small{number}")
        assert bytes_in(snapshots_of(caller)) < 9 << 20
    assert restored(caller, "large", "stat -c %s,%h /holes /large").split() == [
        f"{400 << 20},1", f"{8 << 20},21"]


MAPPER = """
import mmap, sys, time, os
with open("/workspace/mapped", "w+b") as file:
    file.write(b"0"), file.flush()
    memory = mmap.mmap(file.fileno(), 1)
    for word in b"12":
        memory[0] = memory[0] and word
        open("/tmp/wrote%c" % word, "w").close()
        while not os.path.exists("/tmp/saved%c" % word):
            time.sleep(0.01)
"""


@pytest.mark.host
def test_a_write_through_a_mapping_is_in_the_next_snapshot(caller):
    with running(caller) as sandbox:
        save(caller, sandbox, "empty")
    for flags in [(), ("--from", "empty")]:
        with running(caller, *flags) as sandbox:
            caller.verb("exec", "-d", sandbox, "/usr/bin/python3", "-c", MAPPER)
            for word in "12":
                inside(caller, sandbox, f"until [ -e /tmp/wrote{word} ]; do sleep 0.01; done")
                save(caller, sandbox, word)
                inside(caller, sandbox, f"touch /tmp/saved{word}")
        assert [restored(caller, word, "cat mapped") for word in "12"] == ["1", "2"]


COUNTING = "n=0; while :; do n=$((n + 1)); echo $n >>/workspace/a; echo $n >>~/z; done"


@pytest.mark.lsm
def test_it_is_of_one_instant_and_the_sandbox_goes_on(caller):
    with running(caller, script=COUNTING) as sandbox:
        inside(caller, sandbox, "until [ -e ~/z ]; do sleep 0.01; done")
        for number in range(3):
            save(caller, sandbox, str(number))
    counts = [list(map(int, restored(caller, str(number), "wc -l <a; wc -l <~/z").split()))
              for number in range(3)]
    assert all(first - second in (0, 1) for first, second in counts) and counts[0] < counts[2]


@pytest.mark.lsm
def test_pause_freezes_the_processes_and_their_timeouts(caller):
    count = caller.project / "count"
    script = "while :; do echo >>count; sleep 0.02; done"
    with running(caller, "--write", ".", script=script) as sandbox:
        wait_until(count.exists)
        timed = caller.verb("exec", "-d", "--timeout", "3s", sandbox, "sleep", "999").stdout.strip()
        for _ in range(2):
            done = caller.verb("pause", "--json", sandbox)
            assert json.loads(done.stdout)["state"] == "paused", done.stderr
        size, started = count.stat().st_size, time.monotonic()
        assert "is paused" in caller.verb("exec", sandbox, "true").stderr
        assert "is paused" in caller.verb("file", "list", sandbox).stderr
        save(caller, sandbox, "paused")
        time.sleep(max(0, started + 3 - time.monotonic()))
        assert count.stat().st_size == size
        states = {each["process"]: each["state"]
                  for each in json.loads(caller.verb("ps", "--json", sandbox).stdout)}
        assert states[int(timed)] == "running"
        assert caller.verb("resume", sandbox).returncode == 0
        wait_until(lambda: count.stat().st_size > size)
        assert caller.verb("attach", sandbox, timed).returncode == 124
        assert caller.verb("pause", sandbox).returncode == 0


@pytest.mark.lsm
def test_a_snapshot_brings_no_rule_and_escapes_none(caller):
    granted, victim = caller.file("granted/file").parent, caller.file("victim/file", "kept\n")
    with running(caller, "--read", granted, "--level", "low", "--env", "WORD=set") as sandbox:
        inside(caller, sandbox, f"""echo key >.env; echo text >open; cp /bin/true tool; ./tool
                                    ln -s {victim.parent} bin; ln -s {victim} ~/link
                                    mkfifo pipe""")
        save(caller, sandbox, "one")
    script = f"""cat open; echo "[$WORD]"; for command in "cat .env" ./tool "cat {granted}/file" \
                 "cat ~/link" "ls bin/file"; do eval $command 2>/dev/null && echo $command
                 done; true"""
    policy = caller.policy(files={"deny": "**/.env"}, exec={"allow": "/workspace/bin"})
    if GUEST == "6.1" and caller.uid:  # its tmpfs cannot put a folder in the symlink's place
        assert "mount /workspace/bin" in caller.run("--from", "one", "-p", policy, "true").stderr
    else:
        assert restored(caller, "one", script, "-p", policy) == "text\n[]\n"
    assert restored(caller, "one", "cat .env; ./tool", "--level", "low") == "key\n"
    assert os.listdir(victim.parent) == ["file"]


def test_only_what_the_task_wrote_is_in_it(caller):
    caller.file("granted/file", "of-the-host")
    flags = [*writable(caller), "--write", "granted", "--secret", "TOKEN@api.example.test"]
    caller.environment["TOKEN"] = "the-real-value"
    with running(caller, *flags) as sandbox:
        inside(caller, sandbox, "env >/tmp/variables; ls /etc/bailey/ca-certificates.crt")
        save(caller, sandbox, "one")
    kept = [path for path in snapshots_of(caller).rglob("*") if path.is_file()]
    assert sorted(path.name for path in kept) == [
        f"{caller.uid}.one.json", "about.json", "variables"]
    assert not any(b"the-real-value" in path.read_bytes() for path in kept)


def test_no_task_can_reach_the_snapshots(user):
    with running(user) as sandbox:
        inside(user, sandbox, "touch file")
        save(user, sandbox, "one")
    done = user.shell(f"ls {user.home}/.local/state/bailey && ls {snapshots_of(user)}/records",
                      "--write", user.home)
    assert done.returncode != 0 and "snapshots" in done.stdout and "json" not in done.stdout


@pytest.mark.host
@pytest.mark.lsm
@pytest.mark.parametrize("who", ["root", "lender"])
def test_owners_are_kept_and_root_is_not_inherited(request, who):
    caller = request.getfixturevalue(who)
    flags = writable(caller, {"srv/db": Entry(None, 0o700, 70, 70)})
    with running(caller, *flags, "--as-root") as sandbox:
        inside(caller, sandbox, "mkdir -m 700 /own; touch /own/a /srv/db/a; chown -R 9:8 /own")
        save(caller, sandbox, "one")
    assert restored(caller, "one", "stat -c %a,%u:%g /own /own/a /srv/db; touch /own/b",
                    "--as-root").split() == ["700,9:8", "644,9:8", "700,70:70"]
    assert restored(caller, "one", "touch /etc/new; [ $(id -u) != 0 ] && ! ls /own") == ""
    assert caller.verb("snapshot", "rm", "one").returncode == 0
    assert layers_in(snapshots_of(caller)) == set()


@pytest.mark.once
@pytest.mark.parametrize("victim", ["bailey-saver", "bailey"])
def test_a_crash_while_saving_leaves_the_old_state_or_the_new(user, victim):
    fill = "for n in $(seq 40); do dd if=/dev/zero of=$n bs=1M count=2; done 2>~/log; echo new >0"
    with running(user) as sandbox:
        inside(user, sandbox, "echo old >0")
        save(user, sandbox, "one")
        inside(user, sandbox, fill)
        (supervisor,) = [each["pid"] for each in json.loads(user.verb("ps", "--json").stdout)
                         if each["sandbox"] == sandbox]
        with user.start(user.bailey, "snapshot", sandbox, "one") as saving:
            while not list(snapshots_of(user).glob("layers/.*/tree/workspace/1")) and (
                    saving.poll() is None):
                continue
            savers = [pid for pid in descendants(supervisor)
                      if status_of(pid).get("Name") == "bailey-saver"]
            for pid in savers[:1] if victim == "bailey-saver" else [supervisor]:
                os.kill(pid, signal.SIGKILL)
            saving.wait()
        assert restored(user, "one", "cat 0; ls | wc -l") in ("old\n1\n", "new\n41\n")
        if victim == "bailey-saver":
            save(user, sandbox, "one")
            assert restored(user, "one", "cat 0; ls | wc -l") == "new\n41\n"
    wait_until(lambda: user.verb("snapshot", "rm", "one") and not layers_in(snapshots_of(user)))


@pytest.mark.once
def test_what_cannot_be_saved_or_started_names_its_cause(user):
    flags = writable(user)
    with running(user, *flags) as sandbox:
        for name in ("../up", "-", ".hidden", "a b", "x" * 200):
            assert "a snapshot's name" in user.verb("snapshot", sandbox, "--", name).stderr
        save(user, sandbox, "one")
        assert "bailey run --from" in user.verb("fork", sandbox).stderr
        inside(user, sandbox, "for n in $(seq 300); do mkdir d; cd d; done")
        assert "more than 256 deep" in user.verb("snapshot", sandbox, "one").stderr
        inside(user, sandbox, "rm -r d")
        save(user, sandbox, "two")
    other = layout_of().write(user, "other")
    assert "was made from the image" in user.run("--from", "one", "--image", other, "true").stderr
    shutil.rmtree(cache_of(user))
    assert "has gone from the cache" in user.run("--from", "one", "true").stderr
    assert user.run(*flags, "true").returncode == 0 and restored(user, "one", "true") == ""
    record = snapshots_of(user) / f"records/{user.uid}.one.json"
    record.write_text(record.read_text().replace("snapshot-1", "snapshot-2"))
    assert "format bailey-snapshot-2" in user.run("--from", "one", "true").stderr
    record.write_text("{")
    assert "damaged" in user.run("--from", "one", "true").stderr
    assert names(user) == ["one", "two"] and user.verb("snapshot", "rm", "one").returncode == 0


@pytest.mark.once
def test_format_1_opens(user):
    """Every later release must still read this."""
    store = snapshots_of(user)
    user.folder(store.parent)
    shutil.copytree(REPOSITORY / "tests/compat/snapshot-1", store)
    (store / "users").mkdir()
    (store / "records/OWNER.one.json").rename(store / f"records/{user.uid}.one.json")
    for path in [store, *store.rglob("*")]:
        os.chown(path, user.uid, user.uid)
    assert restored(user, "one", "cat lower upper ~/own; echo ~") == "1\n2\n3\n/home/someone\n"
