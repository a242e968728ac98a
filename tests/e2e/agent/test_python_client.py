"""The Python client and its asyncio twin, against a real agent."""

import asyncio
import concurrent.futures
import contextlib
import http.client
import importlib
import inspect
import io
import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

from agents import free_port
from harness import PATIENCE, REPOSITORY, processes_matching, wait_until
from manual import blocks
from python_clients import load

pytestmark = [pytest.mark.host, pytest.mark.once]
BRIEF = 0.5  # the patience of a client that is meant to give up


@pytest.fixture(params=["blocking", "aio"])
def bailey(request, agent, monkeypatch):
    monkeypatch.setenv("BAILEY_SOCKET", str(agent.socket))
    with load(request.param == "aio") as package:
        yield package


@pytest.fixture
def client(bailey, agent):
    agent.start()
    with bailey.Client(patience=PATIENCE) as made:
        yield made


@pytest.fixture
def box(client):
    with client.create() as made:
        yield made


def sdk(name):
    return importlib.import_module(f"bailey.{name}")


def in_thread(call, *arguments, **keywords):
    """A call that hangs then fails its test, and does not hold up the others."""
    future = concurrent.futures.Future()

    def work():
        try:
            future.set_result(call(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def refusal(call, *arguments, **keywords):
    with pytest.raises(sdk("types").Error) as caught:
        in_thread(call, *arguments, **keywords).result(PATIENCE)
    return caught.value.code


def read_until(session, words):
    seen = b""
    while words not in seen:
        output = next(session)
        seen += output.stdout + output.stderr
    return seen


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def fetch(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read()


def test_a_web_server_is_edited_fetched_from_found_again_and_killed(bailey, client, agent):
    port = free_port()
    box = client.create(labels={"app": "web"}, publish=[f"{port}:8000"])
    box.write({"site/page": "one"})
    server = box.start("exec python3 -um http.server -b 127.0.0.1 8000", cwd="site")
    with server.attach() as session:
        read_until(session, b"Serving")
    inside = ["curl", "-s", "http://127.0.0.1:8000/page?inside"]
    assert box.exec(inside).stdout == fetch(port, "/page") == b"one"
    box.write({"site/page": "two"})
    assert box.exec(inside).stdout == fetch(port, "/page") == b"two"

    agent.restart()
    (info,) = client.sandboxes(labels={"app": "web"})
    assert (info.labels, info.published) == ({"app": "web"}, (f"{port}:8000",))
    with bailey.connect(info.id[:8]) as again:
        assert [(each.id, each.state) for each in again.processes()] == [(server.id, "running")]
        process = again.process(server.id)
        with process.attach() as session:
            assert fetch(port, "/page?later") == b"two"
            assert b"?inside" in read_until(session, b"?later")
            assert process.kill().state == "ended"
            assert session.wait().outcome == "signaled"
        assert box.exec(inside).exit_code == 7
    assert agent.ids() == set()


def test_200_commands_at_once_keep_their_streams_apart(box):
    script = "echo ready; read word; echo out $0 $word; echo err $0 $word >&2; exit $0"
    sessions = [box.stream(["sh", "-c", script, str(number)]) for number in range(200)]
    assert [next(each).stdout for each in sessions] == [b"ready\n"] * 200
    assert len(box.processes()) == 200
    waits = [in_thread(each.wait) for each in sessions]
    for number, session in enumerate(sessions):
        session.write(f"w{number}\n")
    results = [each.result(PATIENCE) for each in waits]
    assert [(each.stdout.decode(), each.stderr.decode(), each.exit_code) for each in results] == [
        (f"out {number} w{number}\n", f"err {number} w{number}\n", number) for number in range(200)]


def test_input_and_output_stream(box):
    heard, outs, errors = threading.Event(), [], []

    def words():
        yield "first\n"
        assert heard.wait(PATIENCE)
        yield b"second\n"

    done = box.exec("cat; echo e >&2", stdin=words(), output_limit=3, on_stderr=errors.append,
                    on_stdout=lambda data: (outs.append(data), heard.set()))
    assert (outs, errors) == ([b"first\n", b"second\n"], [b"e\n"]) and done.truncated
    assert box.exec("cat", stdin=io.StringIO("é" * 99999)).stdout.decode() == "é" * 99999
    assert box.exec("head -c 2", stdin=iter(lambda: b"endless", None)).stdout == b"en"
    assert box.exec(["pwd"], cwd="/usr").stdout == b"/usr\n"
    with box.stream("echo ready; exec sleep 900") as session:
        read_until(session, b"ready")
        session.signal(signal.SIGTERM)
        assert list(session) == [] and session.result.exit_code == 143


def test_a_failure_in_the_users_code_is_raised_and_leaves_nothing(box):
    mark = f"901.{os.getpid()}"

    def broken():
        yield b"half"
        raise KeyError("own")

    for call in (lambda: box.upload(broken(), "half"),
                 lambda: box.exec(["sleep", mark], stdin=broken()),
                 lambda: box.exec(f"echo; exec sleep {mark}", on_stdout={}.__getitem__)):
        with pytest.raises(KeyError):
            call()
    wait_until(lambda: not processes_matching(mark) and box.list_files() == [])
    with pytest.raises(ValueError):
        box.write({"first": "x", "": "y"})
    with pytest.raises(TypeError):
        box.write({"first": "x", "second": 7})
    assert box.list_files() == []


def test_a_detached_command_takes_input_until_that_is_closed(box):
    process = box.start("echo ready; wc -c")
    with process.attach() as session:
        read_until(session, b"ready")
    process.write(b"x" * 1000000)
    assert [each.stdout for each in process.output()] == [b"ready\n"]
    assert refusal(process.wait, 0.1) == "DEADLINE_EXCEEDED" and process.info().result is None
    process.write(iter(["y", "z"]))
    process.close_stdin()
    assert process.wait(PATIENCE).stdout == b"ready\n1000002\n"
    assert process.info().result.exit_code == 0
    assert refusal(box.process, process.id + 99) == "NOT_FOUND"

    flood = box.start("head -c 9000000 /dev/zero")
    wait_until(lambda: flood.info().state == "ended")
    assert flood.wait().truncated
    assert sum(len(each.stdout) + each.dropped for each in flood.output()) == 9000000
    wakeup = box.start(["sleep", "900"])
    wakeup.signal(signal.SIGTERM)
    assert wakeup.wait().exit_code == 143


def test_terminals(box):
    assert box.exec("test -t 0").exit_code == 1
    assert box.exec("stty size >&2", terminal=True).stdout == b"24 80\r\n"
    script = ("stty size; trap 'stty size; exec sleep 900' WINCH; echo ready;"
              "while :; do sleep 0.02; done")
    process = box.start(script, terminal=(30, 100), timeout=PATIENCE)
    streamed = box.stream(script, terminal=(30, 100), timeout=PATIENCE)
    for session, control in ((streamed, streamed), (process.attach(), process)):
        with session:
            assert b"30 100\r\n" in read_until(session, b"ready")
            control.resize(50, 132)
            read_until(session, b"50 132")
            control.write("\3")
            assert session.wait().exit_code == 130


def test_an_update_changes_only_what_is_given(client, box):
    before, port = box.info(), free_port()
    box.update(labels={"a": "1", "b": "2"})
    after = box.update(labels={"a": ""}, publish=port, lifetime=3600)
    assert (after.labels, after.published) == ({"b": "2"}, (f"{port}:{port}",))
    assert after.policy_hash == before.policy_hash and after.expires < before.expires
    assert client.sandboxes({"a": "1"}) == [] and len({*client.sandboxes({"b": "2"})}) == 1
    with client.create(rules={"net": {"deny": ["a.test"]}}) as other:
        assert other.info().policy_hash != other.update(None).policy_hash
    assert refusal(client.connect, other.id) == refusal(other.remove) == "NOT_FOUND"


def test_each_file_call_beside_a_denied_twin(client, root):
    shared, target = root.folder("shared"), root.project / "copy"
    secret = root.file("shared/secret/key", "hidden").parent
    with client.create(rules={"files": {"write": [str(shared)], "deny": [str(secret)]}}) as box:
        calls = [
            lambda at: box.write({f"{at}/key": "one"}),
            lambda at: box.write({f"{at}/key": "two"}, in_place=True),
            lambda at: box.upload(io.BytesIO(b"three"), f"{at}/new"),
            lambda at: box.make_folder(f"{at}/a/b"),
            lambda at: box.read(f"{at}/key"),
            lambda at: b"".join(box.read_chunks(f"{at}/key")),
            lambda at: box.download(f"{at}/key", target),
            lambda at: box.stat(f"{at}/key").size,
            lambda at: sorted(Path(each.path).name for each in box.list_files(at, recursive=True)),
            lambda at: box.watch(at).close(),
            lambda at: box.rename(f"{at}/key", f"{shared}/moved"),
            lambda at: box.remove_file(at, recursive=True),
        ]
        assert [refusal(call, str(secret)) for call in calls] == ["PERMISSION_DENIED"] * len(calls)
        assert not target.exists()
        assert [call(f"{shared}/open") for call in calls] == [
            *[None] * 4, b"two", b"two", {}, 3, ["a", "b", "key", "new"], *[None] * 3]
    assert sorted(each.name for each in shared.rglob("*")) == ["key", "moved", "secret"]
    assert (target.read_text(), (secret / "key").read_text()) == ("two", "hidden")


def test_a_watch_sees_each_change(box):
    box.make_folder("d")
    with box.watch(recursive=True) as changes:
        box.exec("mkdir d/a; mv d/a d/b")
        assert [(each.change, each.path) for _, each in zip(range(3), changes)] == [
            ("created", "d/a"), ("removed", "d/a"), ("created", "d/b")]
    assert refusal(box.remove_file, "d") == "FAILED_PRECONDITION"


def test_folders_go_in_whole_and_come_out_without_following_a_symlink(box, root):
    outside, copy = root.file("outside/kept", "kept").parent, root.project / "copy"
    root.file("in/bin/tool", "tool", 0o750), root.file("in/empty", ""), root.folder("in/bare")
    root.link("in/out", outside), os.mkfifo(root.project / "in/fifo")
    box.upload(root.project / "in", ".")
    assert {each.path: (each.kind, each.symlink) for each in box.list_files(recursive=True)} == {
        "bare": ("folder", ""), "bin": ("folder", ""), "bin/tool": ("file", ""),
        "empty": ("file", ""), "out": ("symlink", str(outside))}
    box.exec("chmod u+s bin/tool")

    assert list(box.download(".", copy)) == ["out"] and not (copy / "out").is_symlink()
    assert (copy / "bin/tool").stat().st_mode & 0o7777 == 0o750 and (copy / "bare").is_dir()
    assert box.download(".", copy, symlinks=True) == {} and (copy / "out").readlink() == outside
    box.exec("rm out; mkdir out; echo changed >out/kept")
    for path, target in ((".", copy), ("out", copy / "out")):
        with pytest.raises(OSError):
            box.download(path, target)
    (copy / "bin/tool").unlink(), (copy / "bin/tool").symlink_to(outside / "kept")
    box.download("bin", copy / "bin")
    assert ((outside / "kept").read_text(), (copy / "bin/tool").read_text()) == ("kept", "tool")
    file = io.BytesIO()
    assert box.download("bin/tool", file) == {} and file.getvalue() == b"tool"
    assert refusal(box.download, "bin", file) == "FAILED_PRECONDITION"


@pytest.mark.parametrize("path", ["top/../up", "../up", "{}/up", "topmost", "top//up", "top/l/up"])
def test_a_path_from_the_sandbox_cannot_leave_the_target(tmp_path, path):
    chunk = sdk("messages").api.FileChunk
    chunks = [chunk(path="top", folder=True), chunk(path="top/l", symlink=".."),
              chunk(path="top/twin", data=b"x"), chunk(path=path.format(tmp_path), data=b"x")]
    with pytest.raises((sdk("types").Error, NotADirectoryError)):
        sdk("download").to_host(chunks, str(tmp_path / "copy"), True)
    assert os.listdir(tmp_path) == ["copy"] and set(os.listdir(tmp_path / "copy")) == {"l", "twin"}


@pytest.mark.parametrize("kind", ["blocking", "aio"])
@pytest.mark.parametrize("mib", [48, pytest.param(300, marks=pytest.mark.extra)])
def test_transfers_take_flat_memory(agent, root, mib, kind):
    done = root.host(sys.executable, "-B", Path(__file__).with_name("python_transfers.py"), mib,
                     kind, env=agent.start().environment)
    assert done.returncode == 0, done.stderr
    peaks = json.loads(done.stdout)
    held = dict.fromkeys(["write", "stdin", "run", "read"], mib)
    assert all(peak < peaks["idle"] + held.get(name, 0) + 32 for name, peak in peaks.items()), peaks


def test_with_no_agent_a_first_call_does_not_wait(bailey):
    with bailey.Client(patience=10 * PATIENCE) as client:
        assert refusal(client.run, "true") == refusal(client.sandboxes) == "UNAVAILABLE"


@pytest.mark.parametrize("restarts", [12, pytest.param(150, marks=pytest.mark.extra)])
def test_across_restarts_no_run_hangs_runs_twice_or_leaves_its_sandbox(client, agent, restarts):
    dice, over, outputs = random.Random(1), threading.Event(), []

    def work():
        while not over.is_set():
            try:
                outputs.append(client.run("cat a >>b; cat b", files={"a": "x"}, timeout=60).stdout)
            except sdk("types").Error as error:
                assert error.code in ("UNAVAILABLE", "ABORTED"), error

    client.sandboxes()
    workers = [in_thread(work) for _ in range(4)]
    try:
        for _ in range(restarts):
            time.sleep(dice.uniform(0, 0.1))
            agent.restart(dice.choice([signal.SIGTERM, signal.SIGKILL]))
        wait_until(lambda: outputs)
    finally:
        over.set()
    assert [each.result(PATIENCE) for each in workers] and set(outputs) == {b"x"}
    wait_until(lambda: agent.ids() == set())


def test_calls_wait_for_an_agent_that_is_coming_back(box, agent):
    box.write({"kept": "x"})
    agent.stop()
    calls = [in_thread(box.read, "kept"), in_thread(box.exec, "echo once >>log")]
    assert not concurrent.futures.wait(calls, 0.2).done
    agent.start()
    assert [each.result(PATIENCE) for each in calls][0] == b"x" and box.read("log") == b"once\n"


@pytest.mark.parametrize("fault", ["killed", "stopped", "supervisor stopped"])
def test_a_run_gives_up_and_its_sandbox_goes_when_the_agent_is_back(bailey, agent, fault):
    agent.start()
    with contextlib.ExitStack() as faults, bailey.Client(patience=2 * BRIEF) as client:
        def stdin():
            (box,) = agent.ids()
            if fault == "killed":
                agent.stop(signal.SIGKILL)
                faults.callback(agent.start)
            else:
                faults.enter_context(
                    stopped(agent.process.pid if fault == "stopped" else agent.supervisor(box)))
            struck.set()
            yield b""

        struck = threading.Event()
        code = refusal(client.run, "cat", stdin=stdin(), timeout=BRIEF)
        assert struck.wait(PATIENCE) and code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED")
    wait_until(lambda: agent.ids() == set())


def test_no_call_waits_for_ever_on_a_stopped_agent(bailey, box, agent):
    process = box.start(["sleep", "900"])
    with bailey.Client(patience=BRIEF) as hasty:
        same = bailey.Sandbox(hasty, box.id)
        calls = [hasty.sandboxes, hasty.create, same.process(process.id).wait, same.watch,
                 same.list_files, lambda: same.exec("true"), lambda: same.read("a"),
                 lambda: same.write({"a": b"x" * 9000000}), lambda: same.start("true"),
                 lambda: list(hasty.events(follow=False)), bailey.Client(patience=BRIEF).sandboxes]
        with stopped(agent.process.pid):
            codes = [each.result() for each in [in_thread(refusal, call) for call in calls]]
    assert codes == ["DEADLINE_EXCEEDED"] * len(calls)
    wait_until(lambda: agent.ids() == {box.id})


def test_time_in_the_users_own_code_is_not_held_against_the_agent(bailey, box):
    def slowly():
        time.sleep(3 * BRIEF)
        yield b"x" * 9000000

    with bailey.Client(patience=2 * BRIEF) as hasty:
        same = bailey.Sandbox(hasty, box.id)
        session = same.stream("head -c 99999 /dev/zero", timeout=BRIEF / 2)
        same.upload(slowly(), "slow")
        assert len(session.wait().stdout) == 99999 and box.stat("slow").size == 9000000


@pytest.mark.parametrize("code", ["UNAVAILABLE", "DEADLINE_EXCEEDED"])
def test_a_lost_answer_to_create_leaves_no_sandbox(client, box, agent, monkeypatch, code):
    call, lost = sdk("connection").Connection.call, []

    def lossy(self, name, *arguments, **keywords):
        answer = call(self, name, *arguments, **keywords)
        if name == "Create" and not lost:
            lost.append(answer.sandbox)
            raise sdk("types").Error(code, "lost")
        return answer

    monkeypatch.setattr(sdk("connection").Connection, "call", lossy)
    if code == "UNAVAILABLE":
        assert client.run("echo ran").stdout == b"ran\n"
    else:
        assert refusal(client.run, "true") == code
    wait_until(lambda: lost and agent.ids() == {box.id})


def test_the_twin_has_every_name_and_argument():
    def shape(value):
        if inspect.isclass(value):
            return {name: shape(each) for name, each in inspect.getmembers(value, callable)
                    if name[0] != "_" and name != "aclose"}
        return [(each.name, each.kind, each.default)
                for each in inspect.signature(value).parameters.values()]

    with load(False) as blocking:
        assert blocking.__all__ == sdk("aio").__all__
        for name in set(blocking.__all__) - {"Error"}:
            assert shape(getattr(blocking, name)) == shape(getattr(sdk("aio"), name)), name


def test_tasks_run_together_feed_one_another_and_are_cancelled(agent):
    mark, seen = f"902.{os.getpid()}", []

    async def note(data):
        await asyncio.sleep(0)
        seen.append(data)

    async def main():
        async with sdk("aio").Client(agent.socket) as client, await client.create() as box:
            results = await asyncio.gather(*(box.exec("cat", stdin=str(n)) for n in range(300)))
            assert [int(each.stdout) for each in results] == list(range(300))
            await box.write({"a": "text"})
            await box.exec("cat", stdin=box.read_chunks("a"), on_stdout=note)
            assert seen == [b"text"]

            async with await box.stream(["cat"]) as session:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(session), 0.05)
                await session.write("kept")
                await session.close_stdin()
                assert (await session.wait()).stdout == b"kept"

            for call in (box.exec, client.run):
                task = asyncio.create_task(call(["sleep", mark]))
                await asyncio.to_thread(wait_until, lambda: processes_matching(mark))
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
                wait_until(lambda: not processes_matching(mark))
            for delay in range(10):
                task = asyncio.create_task(client.create())
                await asyncio.sleep(delay / 1000)
                if not task.cancel():
                    await task.result().remove()
                await asyncio.wait([task])
            await asyncio.to_thread(wait_until, lambda: agent.ids() == {box.id})

    agent.start()
    in_thread(asyncio.run, main()).result(PATIENCE)


def test_the_manuals_examples(agent, root):
    root.file("project/main.py")
    done = root.host(sys.executable, "-Bc", "".join(blocks("docs/python.md", "python")),
                     env=agent.start().environment | {"PYTHONPATH": str(REPOSITORY / "sdk")})
    assert (done.returncode, done.stderr) == (0, "") and "src/main.py" in done.stdout
    assert (root.project / "all.tar").exists() and agent.ids() == set()
