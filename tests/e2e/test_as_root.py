"""--as-root: root in the sandbox, and nobody on the host."""

import json
import os

import pytest

from harness import GUEST, READ_ONLY, descendants, differs, owner_of, wait_until
from layouts import Entry
from stores import FIRST_SUBORDINATE, cache_of, inside, layers_in, running, writable
from test_writable_root import expect

pytestmark = pytest.mark.usefixtures("stores")
CAPABILITIES = "00000000000000eb"


@pytest.fixture(params=["root"] if GUEST else ["root", "lender"])
def caller(request):
    """The guest cannot run the host's setuid newuidmap."""
    return request.getfixturevalue(request.param)


def as_root(caller, *layers):
    return *writable(caller, *layers), "--as-root"


@pytest.mark.lsm
def test_root_does_what_packages_need(caller):
    flags = as_root(caller, {"home/bob": Entry(None, 0o700, 1000, 1000),
                             "etc/shadow": Entry(b"", 0o640, 0, 42)})
    done = caller.run(*flags, "sh", "-ec", """
        id -u; grep -E 'Cap(Eff|Bnd)' /proc/self/status; stat -c %u:%g /home/bob /etc/shadow
        touch /home/bob/file /tool; chown 7:8 /tool; chmod 6751 /tool; mkdir /mail; chmod 2775 /mail
        stat -c %a,%u:%g /tool /mail; su bob -c 'id -u; echo >/etc/shadow || echo refused'""")
    assert done.stdout.split() == [
        "0", "CapEff:", CAPABILITIES, "CapBnd:", CAPABILITIES, "1000:1000", "0:42", "751,7:8",
        "775,0:0", "1000", "refused"], done.stderr
    assert caller.shell("touch /tool; chmod 4755 /tool", *flags[:-1]).returncode == 1


@pytest.mark.lsm
def test_it_cannot_mount_or_change_the_network_or_reach_the_init(caller):
    expect(caller, as_root(caller), ["ip address", "mkfifo /pipe", "cat /proc/self/environ"],
           ["mount -t tmpfs none /tmp", "mount -o remount,rw /sys", "ip link set lo down",
            "ip address add 10.1.1.1/32 dev lo", "mknod /disk b 7 0", "cat /proc/1/mem",
            "echo 1 >/proc/sys/vm/drop_caches", "busybox chroot / true", "busybox hostname other"])


@pytest.mark.lsm
def test_it_is_nobody_on_the_host(caller):
    with caller.start(caller.bailey, "run", *as_root(caller), "sh", "-c",
                      "su bob -c 'echo; exec cat' <&0") as process:
        assert process.stdout.readline() == "\n", process.stderr.read()
        owners = {owner_of(pid) for pid in descendants(process.pid)}
    assert owners and all(each == caller.uid != 0 or each >= FIRST_SUBORDINATE for each in owners)


@pytest.mark.lsm
def test_it_gains_nothing_in_a_granted_folder(caller):
    write, read = caller.folder("write"), caller.folder("read")
    for folder in (write, read):
        (folder / "anothers").write_text("private")
        os.chown(folder / "anothers", 1234, 1234), (folder / "anothers").chmod(0o600)
    shut = caller.file("read/shut", mode=0)
    flags = [*as_root(caller), "--write", write, "--read", read]
    other = write / "anothers"
    then = f" && cat {other}" * differs("Root inside")
    expect(caller, flags, [f"touch {write}/own", f"chmod 6755 {write}/own", f"ls {read}"],
           [f"cat {other}", f"cat {read}/anothers", f"chown 0 {other}{then}",
            f"chmod 666 {other}{then}", f"touch {read}/new", f"mknod {write}/null c 1 3",
            *([] if caller.uid else [f"cat {shut}"])])
    assert (other.stat().st_uid, other.stat().st_mode & 0o777) == (1234, 0o600)
    done = caller.shell(f"""cd {write}; chmod 777 .; mkdir given; touch given/file
                            chown -R 5:6 given
                            su bob -c 'cd {write}; mkdir -m 700 bobs; touch bobs/file'""", *flags)
    assert ("whatever their modes" in done.stderr) == bool(caller.uid)
    assert {(path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o6000)
            for path in write.rglob("*") if path.name != "anothers"} == {
        (caller.uid, caller.uid, 0)}


@pytest.mark.host
@pytest.mark.once
def test_a_folder_with_files_of_subordinate_ids_is_refused_and_a_killed_run_is_made_good(lender):
    flags = [*as_root(lender), "--write", "."]
    with lender.start(lender.bailey, "run", *flags, "sh", "-c",
                      "touch given; chown 5 given; echo; exec cat") as process:
        assert process.stdout.readline() == "\n"
        assert (lender.project / "given").stat().st_uid == FIRST_SUBORDINATE + 4
        done = lender.run(*flags, "true")
        assert done.returncode == 125 and "given belongs to your subordinate ids" in done.stderr
    wait_until(lambda: lender.run("true") and
               (lender.project / "given").stat().st_uid == lender.uid)
    assert lender.run(*flags, "true").returncode == 0
    assert lender.verb("image", "prune").returncode == 0 and layers_in(cache_of(lender)) == set()


@pytest.mark.lsm
def test_without_subordinate_ids_it_says_what_is_lost(user):
    flags = as_root(user)
    done = user.shell("id -u; touch /a; chmod 4755 /a; stat -c %a /a; chown 0:0 /a && chown 5 /a",
                      *flags)
    assert (done.stdout, done.returncode) == ("0\n755\n", 1), done.stderr
    assert "no subordinate ids" in done.stderr and "APT::Sandbox::User=root" in done.stderr
    assert user.run(*flags, "--strict", "true").returncode == 125


def test_without_an_image_the_hosts_system_stays_read_only(caller):
    done = caller.shell("id -un; touch ~/a /usr/bin/new", "--as-root")
    assert done.stdout == "root\n" and done.stderr.count(os.strerror(READ_ONLY)) == 1, done.stderr


@pytest.mark.lsm
def test_another_users_process_outlasts_the_end_of_another_command(caller):
    with running(caller, *as_root(caller)) as sandbox:
        caller.verb("exec", "-d", sandbox, "--", "sh", "-c", """
            su bob -c 'busybox setsid sh -c "echo \\$\\$ >/tmp/pid; exec sleep 999"'; sleep 999""")
        inside(caller, sandbox, "until [ -s /tmp/pid ]; do sleep 0.1; done")
        inside(caller, sandbox, "sleep 0.1; kill -0 $(cat /tmp/pid)")


@pytest.mark.host
@pytest.mark.once
def test_under_sudo_the_layer_is_on_disk_and_all_that_stays_is_the_users(root, lender):
    sudo = {**lender.environment, "SUDO_UID": str(lender.uid), "SUDO_GID": str(lender.uid)}
    way_in = [*lender.with_own_etc, root.bailey]
    flags = [*as_root(lender), "--write", ".", "--report", "receipt"]
    with root.start(*way_in, "run", *flags, "sh", "-c", "touch /a b; chown 5 /a b; echo; cat",
                    cwd=lender.project, env=sudo) as process:
        assert process.stdout.readline() == "\n", process.stderr.read()
        (sandbox,) = json.loads(root.host(*way_in, "ps", "--json", env=sudo).stdout)
        done = root.host(*way_in, "snapshot", sandbox["sandbox"], "one", env=sudo)
        assert done.returncode == 0, done.stderr
        process.communicate()
    assert '"ext4"' in (lender.project / "receipt").read_text()
    assert (lender.project / "b").stat().st_uid == lender.uid
    assert 0 not in {path.lstat().st_uid for path in lender.home.rglob("*")}
    assert lender.run("--from", "one", "--as-root", "stat", "-c%u", "/a").stdout == "5\n"
