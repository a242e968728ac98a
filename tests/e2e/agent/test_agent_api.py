"""The API, through grpcio and through our own Python client."""

import hashlib
import os
import queue
import signal
import subprocess
import sys

import pytest

from agents import free_port
from harness import PATIENCE, REPOSITORY, processes_matching, wait_until
from workspaces import fetch

pytestmark = [pytest.mark.host, pytest.mark.once]


def refusal(call, *arguments):
    import grpc

    with pytest.raises(grpc.RpcError) as caught:
        answer = call(*arguments)
        list(answer)
    return f"{caught.value.code().name}: {caught.value.details()}"


@pytest.mark.parametrize("substrate", ["native", "runc", "gvisor"])
def test_every_method_works_from_the_proto_alone(agent, api, substrate):
    agent.install("own", substrate=substrate)
    stub = agent.start("--warm", "own", "--pool-min", "1").api
    done = agent.run("cat - in/a; mkdir out; echo made >out/b; ln -s /etc/passwd out/l; echo e >&2;"
                     "exit 7", "own", stdin=b"\0\xff", collect="out",
                     files=[{"path": "in/a", "data": b"one"}, {"data": b"two"}])
    assert (done.stdout, done.stderr, done.result.exit_code) == (b"\0\xffonetwo", b"e\n", 7)
    assert {(each.path, each.data, bool(each.skipped)) for each in done.files} == {
        ("out", b"", False), ("out/b", b"made\n", False), ("out/l", b"", True)}
    assert done.sandbox.substrate == substrate

    box = stub.Create(api.CreateRequest(policy={"name": "own"})).sandbox
    assert [each.sandbox for each in stub.List(api.ListRequest()).sandboxes] == [box]
    events = stub.Watch(api.WatchRequest(sandbox=box), timeout=PATIENCE)
    assert next(events).target == "provisioning"
    data = os.urandom(3 << 20)
    for content in (b"old", data):
        chunks = [{"path": "big"}, *({"data": content[at:at + 500000]}
                                     for at in range(0, len(content), 500000))]
        summary = stub.CopyIn(api.CopyInRequest(sandbox=box, chunk=each) for each in chunks)
        assert (summary.files, summary.bytes) == (1, len(content))
        assert agent.sh(box, "sha256sum <big").stdout[:64] == hashlib.sha256(content).hexdigest()
    assert b"".join(each.data for each in stub.CopyOut(
        api.CopyOutRequest(sandbox=box, path="/workspace/big"))) == data

    inputs = queue.Queue()
    outputs = stub.Exec(iter(inputs.get, None), timeout=PATIENCE)
    inputs.put(api.ExecInput(sandbox=box, command={"argv": ["cat"]}))
    for word in (b"ping", b"pong"):
        inputs.put(api.ExecInput(stdin=word))
        assert next(outputs).stdout == word
    inputs.put(api.ExecInput(signal=signal.SIGTERM))
    assert [(each.result.outcome, each.result.exit_code) for each in outputs] == [("signaled", 143)]
    inputs.put(None)

    before = stub.List(api.ListRequest()).sandboxes[0].policy_hash
    added = api.UpdateRequest(sandbox=box, add=[{"key": "net.deny", "value": "a.test"}])
    assert stub.Update(added).policy_hash != before
    stub.Remove(api.RemoveRequest(sandbox=box))
    assert agent.is_gone(box)
    states = [each.target for each in events if each.kind == "lifecycle"]
    assert states == ["running", *["executing", "completed"] * 3, "a.test", "teardown"]


@pytest.mark.parametrize("substrate", ["native", "runc", "gvisor"])
def test_a_server_is_started_edited_fetched_reattached_and_killed(agent, api, substrate):
    def write(data):
        chunk = {"path": "site/page", "data": data}
        agent.api.CopyIn(iter([api.CopyInRequest(sandbox=box, chunk=chunk, in_place=True)]))

    agent.install("own", substrate=substrate)
    stub, port = agent.start("--warm", "").api, free_port()
    box = stub.Create(api.CreateRequest(policy={"name": "own"}, publish=[f"{port}:8000"])).sandbox
    write(b"one")
    server = stub.Start(api.StartRequest(sandbox=box, command={
        "argv": ["python3", "-um", "http.server", "8000"], "cwd": "site"})).process
    wait_until(lambda: fetch(port, "page") == "one")
    changes = stub.WatchFiles(api.WatchFilesRequest(sandbox=box, path="site"), timeout=PATIENCE)
    assert next(changes).change == "watching"
    write(b"two!")
    assert next(changes).path == "site/page"
    changes.cancel()
    stub.Rename(api.RenameRequest(sandbox=box, path="site/page", to="site/moved"))
    assert stub.Stat(api.StatRequest(sandbox=box, path="site/moved")).size == 4
    inside = stub.Exec(iter([api.ExecInput(sandbox=box, command={
        "argv": ["curl", "-s", "127.0.0.1:8000/moved"]})]), timeout=PATIENCE)
    assert b"".join(each.stdout for each in inside) == b"two!"

    agent.restart()
    stub = agent.api
    (listed,) = stub.ListProcesses(api.ListProcessesRequest(sandbox=box)).processes
    assert (listed.process, listed.state, fetch(port, "moved")) == (server, "running", "two!")
    outputs = stub.Attach(iter([api.ExecInput(sandbox=box, process=server)]), timeout=PATIENCE)
    first = next(outputs)
    assert stub.Kill(api.KillRequest(sandbox=box, process=server)).result.exit_code == 137
    *streams, last = first, *outputs
    assert b"".join(each.stderr for each in streams).count(b"GET /moved") == 2
    assert last.result.outcome == "signaled" and fetch(port, "moved") is None
    stub.RemoveFile(api.RemoveFileRequest(sandbox=box, path="site/moved"))
    assert [each.path for each in stub.ListFiles(
        api.ListFilesRequest(sandbox=box, recursive=True))] == ["site"]


def test_bad_requests_name_their_cause_and_cost_no_files(agent, api):
    stub = agent.start().api
    box = agent.create("--deny", "**/.env")
    agent.sh(box, "echo kept >kept; ln -s /etc up; ln -s kept link; mkfifo fifo")

    def run(command, **fields):
        return stub.Exec(iter([api.ExecInput(sandbox=box, command=command, **fields)]))

    def put(path):
        return stub.CopyIn(iter([api.CopyInRequest(sandbox=box, chunk={"path": path})]))

    def get(path):
        return stub.CopyOut(api.CopyOutRequest(sandbox=box, path=path))

    def create(policy):
        return stub.Create(api.CreateRequest(policy=policy))

    for call, argument, words in [
        (run, {"argv": []}, "INVALID_ARGUMENT: there is no command"),
        (run, {"argv": ["true"], "env": ["X"]}, "NAME=VALUE"),
        (run, {"argv": ["echo", "a\0b"]}, "holds a NUL"),
        (run, {"argv": ["echo", "x" * (128 << 10)]}, "an argument or a variable is too long"),
        (put, "../escape", "may not hold '..'"),
        (put, "/etc/passwd", "PERMISSION_DENIED: the policy denies /etc/passwd"),
        (put, "up/passwd", "cannot use /workspace/up as a folder"),
        (put, "sub/.env", "PERMISSION_DENIED: the policy denies /workspace/sub/.env (--deny"),
        (get, "up/passwd", "symlink"),
        (get, "missing", "NOT_FOUND"),
        (create, {"name": "nameless"}, "NOT_FOUND: no policy 'nameless'"),
        (create, {"name": "../x"}, "only letters"),
        (create, {"text": "version: 1\nfile: {}"}, "text:2:1: unknown key 'file'; did you mean"),
        (create, {"text": "files: {write: [.]}"}, "write . in full"),
        (create, {"text": "net: {allow: [192.0.0.192]}"}, "metadata"),
        (create, {"rules": [{"key": "files.dney", "value": "/x"}]}, "did you mean 'files.deny'"),
        (create, {"rules": [{"key": "files.read", "value": "/proc"}]}, "cannot be granted"),
        (stub.Remove, api.RemoveRequest(), "names no sandbox"),
        (stub.Update, api.UpdateRequest(sandbox=box), "either a policy or rules"),
    ]:
        assert words in refusal(call, argument)
    assert put("sub/twin").files == 1 and put("link").files == 1
    assert {each.path for each in get("") if each.skipped} == {"up", "fifo"}
    assert agent.sh(box, "cat kept").stdout == "kept\n"


def test_a_reply_keeps_to_its_limit_and_says_so(agent):
    agent.start()
    done = agent.run("head -c 9000 /dev/zero; echo x >small; truncate -s 1M big;"
                     "truncate -s 1T huge", collect=".", reply_limit=10000)
    files = {each.path: each.skipped or each.data for each in done.files}
    assert done.truncated and len(done.stdout) == 9000 and files["small"] == b"x\n"
    assert "reply_limit" in files["big"] and "limits.disk" in files["huge"]
    done = agent.run("echo whole", collect="missing")
    assert not done.truncated and done.stdout == b"whole\n" and "No such" in done.files[0].skipped


def test_a_cancelled_call_ends_its_command_and_a_copy_leaves_no_half_file(agent, api):
    stub = agent.start().api
    box, mark = agent.create(), f"900.{os.getpid()}"
    for start in (lambda: stub.Run.future(api.RunRequest(command={"argv": ["sleep", mark]})),
                  lambda: stub.Exec(iter([api.ExecInput(sandbox=box,
                                                        command={"argv": ["sleep", mark]})]))):
        call = start()
        wait_until(lambda: processes_matching(mark))
        call.cancel()
        wait_until(lambda: not processes_matching(mark) and agent.ids() == {box})
    chunks = queue.Queue()
    copy = stub.CopyIn.future(iter(chunks.get, None))
    for name in ("whole", "half"):
        chunks.put(api.CopyInRequest(sandbox=box, chunk={"path": name, "data": b"x"}))
    wait_until(lambda: agent.sh(box, "ls", status=None).stdout == "whole\n")
    copy.cancel()
    chunks.put(None)
    assert agent.sh(box, "ls -A").stdout == "whole\n"


CLIENT = """
import bailey
result = bailey.run(["python3", "-c", "open('out', 'w').write(open('in').read() * 2)"],
                    files={"in": "x" * 3000000})
assert result.files["out"] == b"x" * 6000000 and result.exit_code == 0

with bailey.create(rules={"limits": {"timeout": "100s"}}) as box:
    box.write({"d/a": b"\\0", "empty": ""})
    done = box.exec("cat d/a -; echo $X >b; cp /bin/true t; exit 3", stdin="in", env={"X": "y"})
    assert (done.stdout, done.exit_code, box.read("b")) == (b"\\0in", 3, b"y\\n")
    assert box.exec(["./t"]).denials[0].target == "/workspace/t"
    assert box.exec("sleep 900", timeout=0.1).outcome == "timeout"
    assert box.exec("yes | head -c 99999", output_limit=4).truncated
    assert set(box.read_all()[0]) == {"d/a", "empty", "b", "t"}
    box.update({"limits": {"timeout": "100s"}, "net": {"deny": ["a.test"]}})
    assert [each.id for each in box.client.sandboxes()] == [box.id]
    assert list(box.client.events(box.id, follow=False))[-1].target == "a.test"
try:
    box.exec("true")
except bailey.Error as error:
    print(error.code)
"""


def test_the_python_client(agent, root):
    agent.start()
    done = root.host(sys.executable, "-Bc", CLIENT,
                     env=agent.environment | {"PYTHONPATH": str(REPOSITORY / "sdk")})
    assert done.stdout == "NOT_FOUND\n", done.stderr
    assert agent.ids() == set()


def test_the_python_clients_messages_are_those_of_the_proto(api):
    code = ("import sys; from bailey.agent_pb2 import DESCRIPTOR;"
            "sys.stdout.buffer.write(DESCRIPTOR.serialized_pb)")
    theirs = subprocess.check_output([sys.executable, "-Bc", code], cwd=REPOSITORY / "sdk")
    assert theirs == api.DESCRIPTOR.serialized_pb, "run make sdk"
