"""`bailey hook`, under real runtimes. The guest has no network card, so all traffic stays in it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from containers import (HOST, INSIDE, INSIDER, Engine, assert_read_slowly, cgroup_id, covering,
                        is_bound, wired, without_lsm)
from harness import PATIENCE, REPOSITORY, WHOLE, processes_matching, read_events, wait_until
from namespaces import Network

pytestmark = pytest.mark.once
guest = pytest.mark.guest
POLICY = {"files": {"deny": ["/etc/shadow"]}, "exec": {"deny": ["curl"]},
          "net": {"allow": ["192.0.2.1:80", "[2001:db8::1]:80"]}}
NET = {"net": POLICY["net"]}
CALLS = ["read\t/etc/shadow", "exec\t/opt/curl", "tcp\t192.0.2.1\t81",
         "read\t/etc/motd", "exec\t/opt/tool", "tcp\t192.0.2.1\t80"]
# With no link, a connection that is allowed fails for want of a route.
ALLOWED = ["ok", "ok", "ENETUNREACH"]
BOUND, UNBOUND = ["EACCES", "EACCES", "EPERM", *ALLOWED], ALLOWED * 2
METADATA = "169.254.169.254"


@pytest.fixture
def runc(root):
    return Engine(root)


@contextlib.contextmanager
def servers(*ports):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(socket.create_server(("::", port), family=socket.AF_INET6,
                                                        dualstack_ipv6=True)) for port in ports]


def datagram_socket(address, port=0):
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    made.settimeout(PATIENCE)
    made.bind((address, port))
    return made


def answers(container):
    return [container(call) for call in CALLS]


@guest
@pytest.mark.extra
def test_it_is_bound_from_its_first_instruction_every_time(runc):
    bundle = runc.bundle(runc.hook(**POLICY, audit=False))
    with runc.start() as beside:
        for attempt in range(100 if WHOLE else 20):
            done = runc.run(bundle, *CALLS)
            assert done.stdout.split() == BOUND, (attempt, done.stderr)
        assert answers(beside) == UNBOUND


@guest
@pytest.mark.parametrize("runtime", ["runc", "crun"])
def test_denials_are_events_and_exec_is_covered(root, runtime):
    engine = Engine(root, runtime)
    with engine.start() as beside, engine.start(engine.hook(**POLICY)) as box:
        assert (answers(box), answers(beside)) == (BOUND, UNBOUND)
        done = root.host(runtime, "exec", box.name, "sh", "-c", "/probe; :", input="\n".join(CALLS))
        assert done.stdout.split() == BOUND, done.stderr
        assert root.host(runtime, "exec", box.name, "/opt/curl").returncode != 0
    assert [denial[:2] for denial in box.denials] == [
        ("read", "/etc/shadow"), ("exec", "/opt/curl"), ("connect", "192.0.2.1:81")] * 2 + [
        ("exec", "/opt/curl")]
    assert {event["sandbox"] for event in box.events} == {box.name}
    assert engine.run(engine.bundle(engine.hook(**POLICY), command=["/opt/curl"])).returncode != 0
    assert engine.run(engine.bundle(engine.hook(**POLICY), command=["/opt/tool"])).returncode == 0


@guest
@pytest.mark.extra
def test_podman_with_the_shipped_files_on_overlayfs(root, runc):
    shipped, audit = REPOSITORY / "deploy/hooks.d", root.top / "audit.jsonl"
    hooks = root.file("hooks/bailey.json", (shipped / "bailey.json").read_text()
                      .replace("/usr/local/bin/bailey", str(root.bailey))
                      .replace("/etc/bailey", str(shipped))
                      .replace("/var/log/bailey.jsonl", str(audit))).parent
    podman = ["podman", "--root", root.top / "storage", "--runroot", "/run/bailey-test-podman",
              "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]
    run = ["run", "--rm", "-i", "--network=none", "-v", "/usr:/usr:ro",
           "-e", "PATH=/opt:/usr/bin", "--rootfs", f"{runc.rootfs}:O", "/probe"]
    calls = [call.replace("\t80", "\t5432") for call in CALLS]
    runc.audit = audit
    hooked = [*podman, "--hooks-dir", hooks, "run", "--name=box", *run[1:]]
    with runc.running(hooked, "box") as box:
        assert [box(call) for call in calls] == BOUND
        for words, expected in (["exec", "-i", "box", "/probe"], BOUND), (run, UNBOUND):
            done = root.host(*podman, *words, input="\n".join(calls) + "\n")
            assert done.stdout.split() == expected, done.stderr
    assert ("read", "/etc/shadow", f"{shipped}/container.yaml:4") in box.denials


@guest
def test_file_rules_take_away_by_the_containers_own_paths(root, runc):
    root.file("volume/real/key")
    root.link("volume/keys", "/volume/real")
    hook = runc.hook(files={"deny": ["/settings/main", "**/.env", "/volume/keys/key", "later"],
                            "readonly": ["/data"]})
    with runc.start(hook) as box:
        for path in "/app/conf/main", "/settings/.env", "/volume/real/key":
            assert box("read", path) == "EACCES", path
        assert (box("read", "/data/file"), box("write", "/data/file")) == ("ok", "EACCES")
        assert (box("create", "/app/other"), box("create", "/app/later")) == ("ok", "EACCES")
        assert (box("unlink", "/settings"), box("unlink", "/app/other")) == ("EACCES", "ok")
        assert box("rename", "/app/conf", "/app/moved") == "EACCES"
        assert box("link", "/app/conf/main", "/tmp/main") == "EACCES"
        assert box("exec", "/opt/curl") == box("memfd", "/opt/curl") == "ok"
        assert box("tcp", "192.0.2.1", 81) == "ENETUNREACH"


@guest
def test_a_list_of_grants_allows_only_what_it_holds(runc):
    (runc.rootfs / "etc/fonts").symlink_to("/")
    with runc.start(runc.hook(files={"write": []})) as box:
        assert [box("create", f"{folder}/new") for folder in ("/tmp", "/data")] == ["ok", "EACCES"]
        assert box("read", "/etc/shadow") == box("exec", "/opt/tool") == "ok"
    hook = runc.hook(files={"read": ["/probe", "/app/*/main"], "write": ["/data"]})
    with runc.start(hook) as box:
        assert box("read", "/app/conf/main") == box("read", "/etc/passwd") == "ok"
        assert box("read", "/app/conf/.env") == box("read", "/etc/shadow") == "EACCES"
        assert (box("write", "/data/file"), box("write", "/app/conf/main")) == ("ok", "EACCES")
    with runc.start(runc.hook(exec={"allow": ["/probe", "tool"]})) as box:
        assert box("exec", "/opt/tool") == box("exec", "/bin/true") == "ok"
        assert box("exec", "/opt/curl") == box("memfd", "/opt/tool") == "EACCES"
        assert (box("loader", "/opt/tool"), box("loader", "/opt/curl")) == ("ok", "ENOEXEC")
        assert (box("create", "/data/new"), box("create", "/lib32")) == ("ok", "EACCES")
    with runc.start(runc.hook(exec={"system": False, "allow": ["/probe", "true"]})) as box:
        assert (box("exec", "/bin/true"), box("exec", "/bin/false")) == ("ok", "EACCES")


@contextlib.contextmanager
def on_overlay(root, runc):
    lower, runc.rootfs = runc.rootfs, root.folder("merged")
    subprocess.run(["mount", "-t", "overlay", "overlay", runc.rootfs, "-o",
                    f"lowerdir={lower},upperdir={root.folder('up')},workdir={root.folder('work')}"],
                   check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", runc.rootfs], check=True)


@guest
def test_overlayfs(root, runc):
    hook = runc.hook(files={"deny": ["/etc/shadow"], "write": ["/data", "/app"]},
                     exec={"allow": ["/probe", "/opt/tool"]})
    with on_overlay(root, runc):
        with runc.start(hook) as box:
            assert (box("read", "/etc/motd"), box("read", "/etc/shadow")) == ("ok", "EACCES")
            for call in "touch", "xattr", "chmod", "write", "unlink":
                assert (box(call, "/data/file"), box(call, "/etc/motd")) == ("ok", "EACCES"), call
            assert box("rename", "/app/conf/main", "/data/main") == "ok"
            for call in "exec", "map", "mprotect":
                assert (box(call, "/opt/tool"), box(call, "/opt/curl")) == ("ok", "EACCES"), call
        assert {target for _, target, _ in box.denials} == {"/etc/shadow", "/etc/motd", "/opt/curl"}


@guest
@pytest.mark.core
def test_a_read_only_view_of_the_host_leaves_its_own_root_writable(root, runc):
    def show_host(config):
        config["mounts"].append({"destination": "/host", "type": "bind", "source": "/",
                                 "options": ["bind"]})

    shared = root.file("volume/file")
    with on_overlay(root, runc), \
            runc.start(runc.hook(files={"readonly": ["/host"]}), edit=show_host) as box:
        for call in "touch", "xattr", "remove-xattr", "acl", "truncate", "empty", "write":
            assert box(call, f"/host{shared}") == "EACCES", call
            assert box(call, "/data/file") == box(call, "/volume/file") == "ok", call
        assert box("write", "/etc/motd") == box("create", "/app/conf/new") == "ok"
        assert box("hold", "/etc/passwd", os.O_RDONLY) == "ok"
        assert box("ioctl", 0x40086602, "40000800") == box("queue", "/queue") == "ok"
    assert {target for _, target, _ in box.denials} == {f"/host{shared}"}


HANDED = """
exec 3>>/dev/stderr 2>/dev/null
for command; do
    (eval "$command") && answer=ok || answer=refused
    echo "$answer: $command" | cat >&3
done
"""
AS_THE_DESCRIPTOR = ["echo a >/dev/stdout", "echo b >>/dev/fd/1", "touch /dev/stdout",
                     "echo c >>/proc/self/fd/1", "exec >&-; echo d >>/proc/1/fd/1",
                     "truncate -s 8 /dev/stdout", "grep -q content /dev/stdin"]
BEYOND_THE_DESCRIPTOR = ["echo e >/dev/stdin", "echo f >>/proc/1/fd/0", "true <>/dev/stdout",
                         "true </dev/stdout", "touch /dev/stdin"]


@guest
@pytest.mark.core
@pytest.mark.parametrize("files, changes_mode", [
    ({"read": [], "write": ["/data"]}, False), ({"readonly": ["/data"]}, True)])
def test_a_handed_file_reopens_with_its_descriptors_access(root, files, changes_mode):
    """crun passes its own streams on. These lie in the host's /tmp, a name that is writable."""
    crun, chmod = Engine(root, "crun"), "chmod 600 /dev/stdout"
    given, output, answers = root.file("given"), root.file("output"), root.file("answers")
    bundle = crun.bundle(crun.hook(files=files), command=[
        "sh", "-c", HANDED, "sh",
        *AS_THE_DESCRIPTOR, *BEYOND_THE_DESCRIPTOR, chmod])
    with given.open() as stdin, output.open("w") as stdout, answers.open("w") as stderr:
        root.host(*crun.words(bundle), stdin=stdin, stdout=stdout, stderr=stderr)
    assert answers.read_text().splitlines() == [
        *(f"ok: {command}" for command in AS_THE_DESCRIPTOR),
        *(f"refused: {command}" for command in BEYOND_THE_DESCRIPTOR),
        f"{'ok' if changes_mode else 'refused'}: {chmod}"]
    assert (given.read_text(), output.read_text()) == ("content\n", "a\nb\nc\nd\n")


@guest
def test_nginx_logs_to_a_file_that_it_was_handed(root):
    crun = Engine(root, "crun")
    (crun.rootfs / "var/log/nginx").mkdir(parents=True)
    (crun.rootfs / "var/log/nginx/error.log").symlink_to("/dev/stderr")
    (crun.rootfs / "etc/group").write_text("root:x:0:\n")
    (crun.rootfs / "var/lib/nginx").mkdir(parents=True)
    (crun.rootfs / "nginx.conf").write_text(
        "user root; pid /tmp/pid; error_log /var/log/nginx/error.log; events {}"
        "http { access_log /dev/stdout; }")
    bundle = crun.bundle(crun.hook(files={"write": ["/var/lib/nginx"]}),
                         command=["nginx", "-t", "-c", "/nginx.conf"])
    with tempfile.TemporaryFile("w+", dir="/var/tmp") as log:
        done = root.host(*crun.words(bundle), stdout=log, stderr=log)
        log.seek(0)
        assert (done.returncode, log.read().split()[-1]) == (0, "successful")


@guest
def test_a_descriptor_of_its_own_file_reopens_by_the_rules(root, runc):
    with runc.start(runc.hook(files={"readonly": ["/data"]}), command=[
            "sh", "-c",
            "exec 5</data/file 6</etc/motd; unshare -Um --propagation unchanged /probe; :"
    ]) as box:
        assert (box("write", "/dev/fd/5"), box("write", "/dev/fd/6")) == ("EACCES", "ok")


@guest
def test_the_watcher_reads_a_flood_slowly(runc):
    started = time.monotonic()
    with runc.start(runc.hook(**POLICY)) as box:
        assert box("flood", "/etc/shadow", 3) == "EACCES"
    assert_read_slowly(box, time.monotonic() - started)


@guest
def test_no_mount_gives_a_file_another_path(runc):
    for hooks, expected in ([], "ok"), ([runc.hook(**POLICY, audit=False)], "EACCES"):
        with runc.start(*hooks, command=INSIDER) as box:
            assert box("read_detached", "/etc", "shadow") == expected
    with runc.start(runc.hook(**POLICY), capabilities=["CAP_SYS_ADMIN"]) as box:
        assert box("mount", "/tmp") == "EPERM"


@guest
def test_addresses_on_its_own_network(runc):
    with servers(80, 81), runc.start(runc.hook(**NET)) as box, wired(f"/proc/{box.pid}/ns/net"):
        for address in HOST.values():
            assert (box("tcp", address, 80), box("tcp", address, 81)) == ("ok", "EPERM")
            assert box("udp", address, 80) == "EPERM"
        assert (box("tcp", "127.0.0.1", 81), box("udp", "::1", 81)) == ("ECONNREFUSED", "ok")
        assert box("read", "/etc/shadow") == "ok"
    assert len(box.denials) == 4


@guest
def test_callers_are_answered_and_nobody_else(runc):
    hook = runc.hook(net={"allow": []})
    with runc.start(hook, command=INSIDER, capabilities=["CAP_NET_RAW"]) as box, \
            wired(f"/proc/{box.pid}/ns/net"):
        for version, anywhere in (6, "::"), (4, "0.0.0.0"):
            assert box("listen", anywhere) == "ok"
            with socket.create_connection((INSIDE[version], 8000), PATIENCE) as stream, \
                    datagram_socket(HOST[version], 7000) as caller:
                assert box("send_from_server", HOST[version], 7000) == "EPERM"
                caller.sendto(b"call", (INSIDE[version], 8000))
                assert box("answer") == "ok"
                assert stream.recv(10) == caller.recv(10) == b"answer"
                assert box("send_from_server", HOST[version], 7001) == "EPERM"
        assert box("forge_caller", HOST[4], 7001) == "EPERM"
        assert box("send_from_server", HOST[4], 7001) == "EPERM"


@guest
def test_on_the_hosts_network_loopback_needs_a_rule(runc):
    with servers(80, 81):
        with runc.start(runc.hook(net={"allow": ["127.0.0.1:80"]}), network="host") as box:
            assert box("tcp", "127.0.0.1", 80) == "ok"
            assert [box("tcp", to, 81) for to in ("127.0.0.1", "0.0.0.0", "::1")] == ["EPERM"] * 3
            socket.create_connection(("127.0.0.1", 81)).close()
    with runc.start(runc.hook(net={}), network="host", command=INSIDER) as box:
        assert box("listen", "127.0.0.1") == "ok"
        with socket.create_connection(("127.0.0.1", 8000), PATIENCE) as stream, \
                datagram_socket("127.0.0.1") as caller:
            caller.sendto(b"call", ("127.0.0.1", 8000))
            assert box("answer") == "ok"
            assert stream.recv(10) == caller.recv(10) == b"answer"


@guest
def test_metadata_is_blocked_without_rules_and_in_audit_mode(runc):
    with Network() as network, wired(network.path), servers(80, 81):
        subprocess.run(["ip", "address", "add", METADATA, "dev", "outer"], check=True)
        with runc.start(network=network) as box:
            assert box("tcp", METADATA, 80) == "ok"
        for keys in {}, {"mode": "audit", **POLICY}:
            with runc.start(runc.hook(**keys), network=network) as box:
                assert answers(box) == ["ok"] * len(CALLS)
                assert box("tcp", METADATA, 80) == box("udp", METADATA, 80) == "EPERM"
            assert [rule for _, _, rule in box.denials] == ["metadata"] * 2
        assert {event["target"] for event in box.events if event["verdict"] == "would-deny"} == {
            "/etc/shadow", "/opt/curl", "192.0.2.1:81"}
        with runc.start(runc.hook(), network=network, command=INSIDER,
                        capabilities=["CAP_NET_RAW"]) as box:
            assert (box("raw", HOST[4]), box("raw", METADATA)) == ("ok", "EPERM")


def frames_that_arrive(engine, *hooks):
    """What a container with CAP_NET_RAW gets onto its veth and its loopback, and its errors."""
    with Network() as network, wired(network.path), datagram_socket("0.0.0.0", 9) as outside:
        with network.entered():
            inside = datagram_socket("0.0.0.0", 9)
        with inside, engine.start(*hooks, network=network, command=INSIDER,
                                  capabilities=["CAP_NET_RAW"]) as box:
            results = [box(*call) for link in ("eth0", "lo")
                       for call in (("packet", link, 0), ("packet", link, 1), ("xdp", link))]
            results += [box("raw", address) for address in HOST.values()]
            arrived = []
            for receiver in outside, inside:
                receiver.sendto(b"end", ("127.0.0.1", 9))
                arrived.append(sorted(iter(lambda: receiver.recv(20), b"end")))
    return arrived, results, box


@guest
def test_cap_net_raw_does_not_go_round_the_rules(runc):
    frames = [b"packet 0", b"packet 1", b"xdp"]
    assert frames_that_arrive(runc)[:2] == ([[b"", *frames], frames], ["ok"] * 8)
    arrived, results, box = frames_that_arrive(runc, runc.hook(**NET))
    assert (arrived, results) == ([[], []], ["EPERM"] * 8)
    assert box.denials == [("raw-socket", "the network", "confinement")] * 8


@guest
def test_the_binding_goes_with_the_cgroup_and_outlives_its_watcher(root, runc):
    hook = runc.hook(**POLICY, audit=False)
    with runc.start(hook) as box:
        first = cgroup_id(box)
        assert is_bound(first) and "still bound" in root.verb("unpin").stderr
    wait_until(lambda: not processes_matching(hook["args"][3]))
    assert not is_bound(first)
    with runc.start(hook) as box:
        os.kill(*processes_matching(hook["args"][3]), signal.SIGKILL)
        second = cgroup_id(box)
        assert answers(box) == BOUND
    assert is_bound(second)
    assert runc.run(runc.bundle(hook)).returncode == 0
    assert not is_bound(second)


@guest
def test_a_container_that_cannot_be_bound_does_not_start(root, runc):
    root.link("volume/out", "/etc")
    for hooks, cause in (
            ([runc.hook(files={"denny": []})], "did you mean 'deny'"),
            ([runc.hook(files={"write": ["/volume", "/volume/out"]})], "leads out to /etc"),
            ([runc.hook(**NET), runc.hook(**POLICY)], "under a policy already")):
        done = runc.run(runc.bundle(*hooks), *CALLS)
        assert done.returncode != 0 and done.stdout == "" and cause in done.stderr, done
    assert "under a policy already" in read_events(runc.audit)[0]["error"]
    crun = Engine(root, "crun")
    done = crun.run(crun.bundle(crun.hook(env={"TZ": "UTC"})), *CALLS)
    assert done.returncode != 0 and done.stdout == ""
    assert "cannot set variables" in read_events(crun.audit)[0]["error"]


# For each row of the table in docs/containers.md: policies, and further capabilities.
ROWS = {
    "`files`, `exec`": ([{"files": {"deny": ["/x"]}}, {"exec": {"system": False}}], []),
    "`files`, `exec`, with `CAP_SYS_PTRACE` or a capability over the kernel":
        ([{"files": {"deny": ["/x"]}}], ["CAP_SYS_PTRACE"]),
    "Addresses and the metadata block": ([NET], []),
    "The same with `CAP_NET_RAW`, on veths": ([NET], ["CAP_NET_RAW"]),
    "The same with `CAP_NET_RAW`, on another network":
        ([{}], ["CAP_NET_RAW"]),
    "The same with `CAP_NET_ADMIN` or a capability over the kernel":
        ([NET], ["CAP_NET_ADMIN"]),
    "Names, `secrets`": ([{"net": {"allow": ["example.com"]}},
                          {"secrets": {"KEY": {"from": "env:KEY", "to": ["example.com"]}}}], []),
    "`env`, `limits`, `image`, `substrate`, `level: high`":
        ([{"env": {"TZ": "UTC"}}, {"limits": {"pids": 64}}, {"image": "/"}, {"substrate": "runc"},
          {"level": "high"}], []),
}


def documented(column):
    lines = re.findall(r"^\| (.*) \|$", (REPOSITORY / "docs/containers.md").read_text(), re.M)
    rows = [line.split(" | ") for line in lines]
    at = next(row for row in rows if column in row).index(column)
    return {row[0]: row[at] for row in rows if row[-1] in ("enforced", "partial", "unsupported")}


def reported(engine, pid, keys, **options):
    """What the hook says of a process that stands for the container's first."""
    hook, bundle = engine.hook(**keys), engine.bundle(**options)
    state = {"id": "row", "status": "creating", "pid": pid, "bundle": str(bundle)}
    done = engine.root.host(hook["path"], *hook["args"][1:], input=json.dumps(state))
    if "unsupported here: " in done.stderr and done.returncode == 125:
        return "unsupported"
    assert done.returncode == 0, done.stderr
    return "partial" if "partial: " in done.stderr else "enforced"


@contextlib.contextmanager
def stand_in(network, name):
    """A process with a cgroup and namespaces of its own, as a runtime would leave it."""
    with network.entered():
        process = subprocess.Popen(["unshare", "-m", "bash", "-c", f"exec -a {name} cat"],
                                   text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cgroup = Path(f"/sys/fs/cgroup/bailey-test-{process.pid}")
    cgroup.mkdir()
    with process:
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        yield process.pid
    cgroup.rmdir()


def statuses(engine, name):
    found = {}
    for row, (policies, capabilities) in ROWS.items():
        with Network() as network, wired(network.path):
            if "another network" in row:
                network.ip("link add link eth0 name other up type macvlan")
            for keys in policies:
                with stand_in(network, name) as pid:
                    status = reported(engine, pid, keys, capabilities=capabilities)
                assert found.setdefault(row, status) == status, keys
    return found


@guest
@pytest.mark.parametrize("column, name", [("With BPF-LSM", "cat"), ("Under runsc", "runsc")])
@pytest.mark.extra
def test_the_table(runc, column, name):
    assert statuses(runc, name) == documented(column)


@guest
def test_what_it_wrote_before_it_ended_still_arrives(runc):
    with socket.create_server(("127.0.0.1", 80)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        with runc.start(runc.hook(net={"allow": ["127.0.0.1:80"]}), network="host",
                        command=INSIDER) as box:
            assert box("upload", "127.0.0.1", 80, 10000) == "ok"
        with server.accept()[0] as stream:
            stream.settimeout(PATIENCE)
            assert sum(map(len, iter(lambda: stream.recv(10000), b""))) == 10000


@guest
@pytest.mark.extra
def test_under_runsc_addresses_are_held_on_the_veth(root):
    runsc = Engine(root, "runsc")
    with Network() as network, wired(network.path), servers(80, 81):
        subprocess.run(["ip", "address", "add", METADATA, "dev", "outer"], check=True)
        with runsc.start(runsc.hook(**NET), network=network, command=INSIDER,
                         launcher=covering(network)) as box:
            for address in HOST.values():
                assert [box("upload", address, port, 1) for port in (80, 81)] == [
                    "ok", "ECONNREFUSED"]
            assert box("upload", METADATA, 80, 1) == "ECONNREFUSED"
            assert box("listen", "0.0.0.0") == "ok"
            with socket.create_connection((INSIDE[4], 8000), PATIENCE) as stream, \
                    datagram_socket(HOST[4], 7000) as caller:
                box("send_from_server", HOST[4], 7000)
                wait_until(lambda: box.denials[-1][0] == "send")
                caller.sendto(b"call", (INSIDE[4], 8000))
                assert box("answer") == "ok"
                assert stream.recv(10) == caller.recv(10) == b"answer"
    assert [denial[1:] for denial in box.denials] == [
        ("192.0.2.1:81", "default-deny"), ("[2001:db8::1]:81", "default-deny"),
        (f"{METADATA}:80", "metadata"), ("udp://192.0.2.1:7000", "default-deny")]
    done = runsc.run(runsc.bundle(runsc.hook(**POLICY)), *CALLS)
    assert done.returncode != 0 and done.stdout == ""
    assert "unsupported here: under gVisor" in read_events(runsc.audit)[0]["error"]


@guest
def test_under_runsc_with_the_hosts_sockets(root):
    runsc = Engine(root, "runsc", "--network=host")
    with servers(80, 81), runsc.start(runsc.hook(net={"allow": ["127.0.0.1:80"]}),
                                      network="host") as box:
        assert (box("tcp", "127.0.0.1", 80), box("tcp", "127.0.0.1", 81)) == ("ok", "EPERM")


@guest
@pytest.mark.extra
def test_without_bpf_lsm(root, runc):
    with without_lsm(root):
        assert statuses(runc, "cat") == documented("Without")
        arrived, results, box = frames_that_arrive(runc, runc.hook(**NET))
        assert arrived == [[], []] and results[-2:] == ["EPERM"] * 2
        assert set(box.denials) == {("raw-socket", "the network", "confinement")}
        with Network() as network, wired(network.path), servers(80, 81), \
                runc.start(runc.hook(**NET), network=network, capabilities=["CAP_NET_RAW"]) as box:
            assert (box("tcp", HOST[6], 80), box("tcp", HOST[6], 81)) == ("ok", "EPERM")
            assert box("tcp", "127.0.0.1", 81) == "ECONNREFUSED"
            strict = runc.bundle(runc.hook("--strict"), network=network,
                                 capabilities=["CAP_NET_RAW"])
            assert "strict refuses" in runc.run(strict).stderr
        done = runc.run(runc.bundle(runc.hook(**NET), capabilities=["CAP_NET_RAW"]))
        assert "it has no link yet; drop CAP_NET_RAW" in done.stderr
        done = runc.run(runc.bundle(runc.hook(), network="host", capabilities=["CAP_NET_RAW"]))
        assert "it is on the host's network; drop CAP_NET_RAW" in done.stderr


def test_address_rules_need_no_bpf_lsm_and_no_pure_cgroup_v2(runc):
    """The container's network has no link, so this one runs on the host too."""
    assert runc.run(runc.bundle(), *CALLS).stdout.split() == UNBOUND
    with runc.start(runc.hook(**NET)) as box:
        assert answers(box) == ["ok", "ok", "EPERM", *ALLOWED]
    assert [denial[:2] for denial in box.denials] == [("connect", "192.0.2.1:81")]


def test_limits_may_be_unlimited(runc):
    def unlimit(config):
        config["process"]["rlimits"] = [{"type": "RLIMIT_FSIZE", "hard": 2**64 - 1, "soft": 2**63}]

    with runc.start(runc.hook(**NET), edit=unlimit) as box:
        assert answers(box) == ["ok", "ok", "EPERM", *ALLOWED]


@pytest.mark.parametrize("state, cause", [
    ("", "it is empty"), ("{", "not JSON"), ("[]", "not a JSON object"),
    ({"id": 5}, "no text for 'id'"), ({"bundle": "here"}, "not an absolute path"),
    ({"pid": 0}, "no process id"), ({"pid": "1"}, "no process id"),
    ({"status": "running"}, "make this a createRuntime hook"),
    ({"pid": 2**31 - 1}, "cannot find its process"),
    ({"bundle": "/nonexistent"}, "/nonexistent/config.json: cannot open it"),
    ({}, "shares the cgroup"),
])
def test_a_bad_state_is_refused_with_the_cause(root, state, cause):
    root.file("config.json", json.dumps({"root": {"path": "."}}))
    if isinstance(state, dict):
        state = json.dumps({"id": "box", "status": "creating", "pid": os.getpid(),
                            "bundle": str(root.project), **state})
    done = root.verb("hook", input=state)
    assert done.returncode == 125 and cause in done.stderr


def test_it_needs_root_and_full_paths(root, user):
    state = json.dumps({"id": "box", "status": "creating", "pid": os.getpid(), "bundle": "/"})
    assert "only root" in user.verb("hook", input=state).stderr
    assert "give the full path" in root.verb("hook", "-p", "policy.yaml", input=state).stderr
