"""The agent's snapshots and forks: who has them, and what they may bring."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import python_clients
from harness import wait_until
from stores import bytes_in, layers_in, snapshots_of, writable

pytestmark = [pytest.mark.usefixtures("stores"), pytest.mark.host, pytest.mark.once]


def listed(agent, by):
    return [(each["name"], each["for"])
            for each in json.loads(agent.call("snapshot", "list", "--json", by=by).stdout)]


def install_image(agent, name="work", **keys):
    _, image, _ = writable(agent.owner, {"testbed/code": b"image\n"}, WorkingDir="/testbed",
                           Cmd=["cat", "code"])
    agent.install(name, **{"image": str(image), "writable_root": True} | keys)
    return str(image)


def test_a_snapshot_belongs_to_its_maker_and_outlasts_the_agent(agent, root, user):
    agent.start()
    for caller in (root, user):
        sandbox = agent.create(by=caller)
        agent.sh(sandbox, f"echo {caller.uid} >file", by=caller)
        agent.call("snapshot", sandbox, "same", by=caller)
        agent.call("snapshot", sandbox, f"of-{caller.uid}", by=caller)
        agent.call("rm", sandbox, by=caller)
    roots = agent.create()
    wait_until(lambda: {"same", "of-0", f"of-{user.uid}"} == {
        event["target"] for event in agent.audit if event.get("operation") == "snapshot"})
    agent.restart()
    for words in [("create", "--from", "of-0"), ("snapshot", "rm", "of-0"), ("fork", roots),
                  ("snapshot", roots, "taken"), ("pause", roots), ("resume", roots)]:
        assert "of yours" in agent.call(*words, by=user, status=125).stderr
    for caller in (root, user):
        assert agent.sh(agent.create("--from", "same", by=caller), "cat file",
                        by=caller).stdout == f"{caller.uid}\n"
    assert listed(agent, user) == [("same", "create"), (f"of-{user.uid}", "create")]
    assert listed(agent, root) == [("same", "both"), ("of-0", "both")]
    assert agent.call("run", "--from", "same", "cat", "file").stdout == "0\n"


def test_a_caller_gets_an_image_only_from_the_policy_that_gave_it(agent, user):
    image = install_image(agent, as_root=True)
    agent.install("other", image=image, writable_root=True)
    agent.start()
    for flag in ("--writable-root", "--as-root", f"--image={image}"):
        assert "only root may" in agent.call("create", flag, by=user, status=125).stderr
    sandbox = agent.create("-p", "work", by=user)
    agent.sh(sandbox, "echo changed >code", by=user)
    agent.call("snapshot", sandbox, "one", by=user)
    for flags in [(), ("-p", "other")]:
        assert "add -p work" in agent.call("create", "--from", "one", *flags, by=user,
                                           status=125).stderr
    assert agent.sh(agent.create("-p", "work", "--from", "one", by=user), "cat code; id -u",
                    by=user).stdout == "changed\n0\n"
    agent.install("work", image=image)
    assert "no longer gives" in agent.call("create", "-p", "work", "--from", "one", by=user,
                                           status=125).stderr


def test_a_fork_has_the_files_and_the_present_policy_and_nothing_else(agent, root, user):
    install_image(agent)
    agent.start()
    sandbox = agent.create("-p", "work", "--deny", "/etc/release", "--label", "of=source", by=user)
    agent.sh(sandbox, "echo source >code", by=user)
    agent.call("exec", "-d", sandbox, "sleep", "999", by=user)
    agent.call("update", sandbox, "--block", "example.com", by=user)
    agent.restart()
    fork = json.loads(agent.call("fork", "--json", "--label", "n=1", sandbox, by=user).stdout)
    (source,) = [each for each in agent.ps() if each["sandbox"] == sandbox]
    assert (fork["policy_hash"], fork["owner"], fork["labels"]) == (
        source["policy_hash"], user.uid, {"n": "1"})
    assert json.loads(agent.call("ps", "--json", fork["sandbox"]).stdout) == []
    assert agent.sh(fork["sandbox"], "cat code; echo fork >code; cat /etc/release",
                    status=1).stdout == "source\n"
    assert agent.sh(sandbox, "cat code").stdout == "source\n" and listed(agent, user) == []
    agent.call("rm", sandbox)
    second = agent.call("fork", fork["sandbox"], by=user).stdout.strip()
    assert agent.sh(second, "cat code").stdout == "fork\n"
    agent.call("rm", fork["sandbox"], second)
    assert layers_in(snapshots_of(root)) == set()


def test_forks_of_a_busy_sandbox_all_start_and_share_what_has_not_changed(agent, root):
    install_image(agent)
    agent.start()
    sandbox = agent.create("-p", "work")
    agent.sh(sandbox, "dd if=/dev/urandom of=large bs=1M count=16")
    agent.call("exec", "-d", sandbox, "sh", "-c", "while :; do echo >>count; sleep 0.01; done")
    with ThreadPoolExecutor(8) as pool:
        forks = list(pool.map(lambda _: agent.call("fork", sandbox).stdout.strip(), range(16)))
    assert len({agent.sh(each, "md5sum large").stdout for each in [sandbox, *forks]}) == 1
    assert bytes_in(snapshots_of(root)) < 18 << 20


def test_quotas_bound_a_callers_snapshots_and_forks(agent, root, user):
    agent.start("--snapshot-quota", "3M", "--quota", "2")
    sandbox, fill = agent.create(by=user), "head -c 2M /dev/urandom >file"
    agent.sh(sandbox, fill)
    agent.call("snapshot", sandbox, "one", by=user)
    agent.call("fork", sandbox, by=user)
    assert "quota of 2" in agent.call("fork", sandbox, by=user, status=125).stderr
    agent.sh(sandbox, fill)
    assert "may take 3M" in agent.call("snapshot", sandbox, "two", by=user, status=125).stderr
    wait_until(lambda: len(layers_in(snapshots_of(root))) == 1)
    agent.call("snapshot", sandbox, "two")


def test_the_pool_serves_images_and_snapshots_and_follows_a_replaced_one(agent, root, user):
    install_image(agent)
    agent.start("--warm", "work")
    agent.wait_for_pool(2)
    sandbox = agent.create("-p", "work")
    assert agent.metric("bailey_pool_hits_total", policy="work") == 1
    agent.sh(sandbox, "echo first >code")
    agent.call("snapshot", sandbox, "built")
    agent.install("shared", snapshot="built")
    agent.stop()
    agent.start("--warm", "shared")
    agent.wait_for_pool(2)
    assert agent.sh(agent.create("-p", "shared", by=user), "cat code").stdout == "first\n"
    assert agent.metric("bailey_pool_hits_total", policy="shared") == 1
    agent.sh(sandbox, "echo second >code")
    agent.call("snapshot", sandbox, "built")
    assert agent.sh(agent.create("-p", "shared", by=user), "cat code").stdout == "second\n"
    agent.call("snapshot", "rm", "built")
    assert "no snapshot 'built'" in agent.call("create", "-p", "shared", status=125).stderr
    agent.call("rm", *agent.ids())
    wait_until(lambda: layers_in(snapshots_of(root)) == set())


def test_a_paused_sandbox_stays_paused_through_a_restart_and_is_not_idle(agent):
    agent.start()
    sandbox, idle = (agent.create("--idle-timeout", time) for time in ("2s", "2500ms"))
    agent.call("pause", sandbox)
    agent.restart()
    wait_until(lambda: idle not in agent.ids())
    assert [each["state"] for each in agent.ps()] == ["paused"]
    assert agent.metric("bailey_sandboxes", state="paused") == 1
    agent.call("resume", sandbox)
    assert agent.sh(sandbox, "echo on").stdout == "on\n"
    agent.call("exec", "--detach", sandbox, "--", "cat")
    agent.call("pause", sandbox), agent.call("resume", sandbox), agent.call("rm", sandbox)
    assert agent.metric("bailey_commands_total") == 2


def test_a_paused_sandbox_can_be_updated_and_forked_and_stays_paused(agent):
    agent.start()
    sandbox = agent.create()
    agent.sh(sandbox, "echo kept >file")
    agent.call("pause", sandbox)
    agent.call("update", sandbox, "--block", "example.test")
    copy = agent.call("fork", sandbox).stdout.strip()
    assert agent.sh(copy, "cat file").stdout == "kept\n"
    assert [each["sandbox"] for each in agent.ps() if each["state"] == "paused"] == [sandbox]


@pytest.mark.parametrize("twin", [False, True])
def test_the_python_client_has_all_of_it(agent, twin):
    install_image(agent)
    agent.start()
    with python_clients.load(twin) as bailey, bailey.Client(agent.socket) as client:
        with client.create("work") as box:
            assert box.exec([]).stdout == b"image\n"
            box.exec("echo patched >code")
            snapshot = box.snapshot("one")
            assert box.pause().state == "paused"
            with pytest.raises(Exception, match="is paused") as refusal:
                box.exec("true")
            with box.fork(labels={"n": "1"}) as fork:
                assert fork.exec("cat code").stdout == b"patched\n"
                assert fork.info().labels == {"n": "1"}
            assert box.resume().state == "running" and refusal.value.code == "FAILED_PRECONDITION"
        assert client.snapshots() == [snapshot] and snapshot.writable_root and snapshot.bytes > 0
        assert client.run("cat code", snapshot="one").stdout == b"patched\n"
        client.remove_snapshot("one")
        with pytest.raises(Exception, match="no snapshot") as missing:
            client.create(snapshot="one")
        assert missing.value.code == "NOT_FOUND" and client.sandboxes() == []
