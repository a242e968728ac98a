"""Many commands in one sandbox: detached ones, terminals, and whose processes end with whom."""

import contextlib
import json
import os
import signal
import socket
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents import free_port
from harness import GVISOR, PATIENCE, wait_until
from terminals import shell
from workspaces import KINDS, fetch

GET = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8000/page').read().decode())"


@pytest.mark.host
@pytest.mark.core
@pytest.mark.parametrize("kind", KINDS)
def test_a_server_is_started_edited_fetched_reattached_and_killed(workspace, caller, kind):
    first, second = free_port(), free_port()
    box = workspace(kind, caller, "--publish", f"{first}:8000")
    box.call("file write", "site/page", input="one")
    server = box.detach("exec python3 -um http.server 8000", "--cwd", "/workspace/site")
    wait_until(lambda: fetch(first, "page") == "one")
    box.call("file write", "site/page", input="two")
    box.call("update", "--publish", f"{second}:8000")
    assert box.call("exec", "python3", "-c", GET).stdout == "two\n"
    if kind == "create":
        box.agent.restart()
    assert fetch(second, "page") == "two" and box.processes()[server]["state"] == "running"

    with box.live("attach", server) as attached:
        assert "Serving HTTP" in attached.stdout.readline()
        assert all("GET /page" in attached.stderr.readline() for _ in range(3))
        assert fetch(first, "late") is None and "404" in attached.stderr.readline()
        box.call("kill", server)
        assert attached.wait(PATIENCE) == 137
    assert fetch(first, "page") is None and "signaled 137" in box.call("ps").stdout


@pytest.mark.lsm
def test_a_commands_end_takes_its_own_processes_and_no_others(workspace, caller):
    box = workspace("create", caller)
    escape = "(setsid sleep {0} >/dev/null 2>&1 &); until pgrep -fx 'sleep {0}'; do :; done; {1}"
    detached = box.detach(escape.format(901, "exec cat"))
    with box.live("exec", "sh", "-c", escape.format(902, "cat")) as plain:
        assert plain.stdout.readline()
        wait_until(lambda: "901" in box.sleepers())
        box.sh(escape.format(903, "true"))
        box.sh(escape.format(904, "sleep 905"), "--timeout", "1s", status=124)
        assert box.sleepers() == ["901", "902"]
        plain.stdin.close()
        assert plain.wait(PATIENCE) == 0
    assert box.sleepers() == ["901"]
    box.call("kill", detached)
    assert box.sleepers() == []


@pytest.mark.host
@pytest.mark.parametrize("kind", ["create", "run"])
def test_200_commands_at_once_keep_their_streams_apart(workspace, root, kind):
    box = workspace(kind, root, limits={"pids": 2000, "memory": "2G"})
    # None goes on until all are there.
    script = 'read x; echo "$x"; read y; seq -f "$x-%g" 3000; seq -f "$x+%g" 3000 >&2; exit $x'
    with contextlib.ExitStack() as stack:
        commands = [stack.enter_context(box.live("exec", "sh", "-c", script))
                    for _ in range(200)]
        for number, command in enumerate(commands):
            print(number, file=command.stdin, flush=True)
        assert [int(command.stdout.readline()) for command in commands] == list(range(200))
        assert len(box.processes()) == 200 + (kind == "run")
        with ThreadPoolExecutor(50) as pool:
            streams = list(pool.map(lambda each: each.communicate("\n", PATIENCE), commands))
    for number, command in enumerate(commands):
        assert command.returncode == number
        assert streams[number] == tuple(
            "".join(f"{number}{sign}{line}\n" for line in range(1, 3001)) for sign in "-+")


@pytest.mark.host
def test_attach_gives_the_recent_output_and_takes_input(workspace, user):
    box = workspace("create", user)
    noisy = box.detach("seq 200000; echo oops >&2; exit 3")
    wait_until(lambda: box.processes()[noisy]["state"] == "ended")
    done = box.call("attach", noisy, status=3)
    assert len(done.stdout) == 128 << 10 and done.stdout.endswith("\n200000\n")
    assert done.stderr.startswith(f"oops\nbailey: {1288895 - (128 << 10)} bytes of its output")

    counter = box.detach("trap 'echo usr1' USR1; echo on; until read x; do :; done; wc -c")
    with box.live("attach", counter) as visitor:
        assert visitor.stdout.readline() == "on\n"
        box.call("kill", "--signal", "usr1", counter)
        assert visitor.stdout.readline() == "usr1\n"
        visitor.send_signal(signal.SIGINT)
        assert visitor.wait(PATIENCE) == 130
    assert box.call("attach", "--recent", counter).stdout == "on\nusr1\n"
    assert box.call("attach", counter, input="\n" + "x" * (3 << 20)).stdout.endswith("\n3145728\n")

    slow = box.detach("sleep 900", "--timeout", "100ms")
    assert "timed out" in box.call("attach", slow, status=124).stderr


@pytest.mark.host
def test_what_cannot_be_done_with_a_process_names_its_cause(workspace, user):
    box = workspace("create", user)
    with box.live("exec", "sh", "-c", "echo; exec sleep 900") as plain:
        assert plain.stdout.readline()
        for verb, words, status, cause in [
            ("attach", ["1"], 125, "not detached"),
            ("attach", ["9"], 125, "no process 9"),
            ("kill", ["one"], 125, "needs an id and a process"),
            ("kill", ["--signal", "SOFT", "1"], 125, "'SOFT' is no signal"),
            ("kill", ["--signal", "STOP", "1"], 125, "cannot be sent"),
            ("exec", ["-d", "nowhere"], 127, "nowhere: not found"),
            ("exec", ["--cwd", "missing", "true"], 125, "/workspace/missing"),
        ]:
            assert cause in box.call(verb, *words, status=status).stderr
        box.call("kill", "--signal", "15", "1")
        assert plain.wait(PATIENCE) == 143


@pytest.mark.host
@pytest.mark.once
def test_a_supervisor_gives_a_command_only_pipes(workspace, root):
    """This speaks ipc/protocol.h, as a frontend that has been taken over could."""
    box = workspace("run", root)

    def ask(peer, request, fds, answerer=None):
        socket.send_fds(peer, [json.dumps(request).encode()], fds)
        return json.loads((answerer or peer).recv(65536))

    with contextlib.ExitStack() as stack:
        link = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        session, theirs = map(stack.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
        reader, writer = (stack.enter_context(open(fd, mode)).fileno()
                          for fd, mode in zip(os.pipe(), "rw", strict=True))
        host_file = stack.enter_context(root.file("host").open("a")).fileno()
        session.settimeout(PATIENCE)
        link.connect(f"/run/bailey/consoles/{box.id}")
        assert json.loads(link.recv(65536))["sandbox"] == box.id
        assert ask(link, {"op": "attach"}, [theirs.fileno()], session)["protocol"]
        echo = {"op": "exec", "command": {"argv": ["echo", "hello"]}}
        assert "three pipes" in ask(session, echo, [reader, host_file, writer])["failure"]
        assert ask(session, echo, [reader, writer, writer])["exit_code"] == 0
        assert os.read(reader, 99) == b"hello\n"


@pytest.mark.host
@pytest.mark.parametrize("kind", ["create", "run"])
def test_exec_gives_a_terminal(workspace, caller, kind):
    box = workspace(kind, caller)
    assert box.sh("test -t 0 -a -t 2 && stty size; cat", "-t", input="typed").stdout.split() in (
        ["24", "80", "typedtyped"], ["typed24", "80", "typed"])
    with shell(caller, ID=box.id, **box.agent.environment) as screen:
        before = termios.tcgetattr(screen.master)
        screen.type("$B exec -it --env 'PS1=inner> ' $ID -- sh; echo status-$?\n")
        screen.expect("\ninner> ")
        screen.type("echo $TERM wordd\x7f; sh -c 'echo sleep$((1))ng; exec sleep 900'\r")
        screen.expect("xterm word\r\nsleep1ng")
        screen.type("\x03")
        screen.expect("inner> ")
        screen.resize(50, 132)
        screen.type("until stty size | grep 132; do :; done; exit 4\r")
        screen.expect("50 132")
        screen.expect("status-4")
        assert termios.tcgetattr(screen.master) == before


@pytest.mark.host
def test_a_detached_terminal_is_left_with_a_key_and_joined_again(workspace, user):
    box = workspace("create", user)
    first, second = (box.detach("PS1='inner> ' exec sh", "-t") for _ in range(2))
    with shell(user, ID=box.id, **box.agent.environment) as screen:
        screen.type(f"$B attach $ID {first}; echo left-$?\n")
        screen.expect("inner> ")
        wait_until(lambda: not termios.tcgetattr(screen.master)[3] & termios.ICANON)
        screen.type("kept=$((6 * 7))\r")
        screen.expect("inner> ")
        screen.type("\x1d")
        screen.expect("left-0")
    assert "is-42" in box.call("attach", first, input="echo is-$kept; exit 5\n", status=5).stdout
    done = box.call("attach", second, input="echo is-$kept.; tty; exit\n")
    assert "is-.\n" in done.stdout and (GVISOR or "/dev/pts/" in done.stdout)
