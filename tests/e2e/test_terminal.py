"""A terminal behaves as it does without the sandbox."""

import termios

import pytest

from harness import descendants, is_alive
from terminals import shell


@pytest.mark.core
def test_size_typing_and_ctrl_c(caller):
    caller.file("script", "trap 'stty size' WINCH; stty size; read x; echo got-$x\n"
                          "while :; do sleep 0.1; done\n")
    with shell(caller) as screen:
        before = termios.tcgetattr(screen.master)
        screen.type("$B run --read . sh script; echo status-$?\n")
        screen.expect("24 80\r\n")
        screen.type("wordd\x7f\r")
        screen.expect("got-word\r\n")
        screen.resize(50, 132)
        screen.expect("50 132\r\n")
        screen.type("\x03")
        screen.expect("status-130")
        assert termios.tcgetattr(screen.master) == before


def test_ctrl_z_and_fg(caller):
    with shell(caller) as screen:
        before = termios.tcgetattr(screen.master)
        screen.type("$B run sh -c 'echo r$((1+1)); read x; echo got-$x; exit 9'\n")
        screen.expect("r2")
        screen.type("\x1a")
        screen.expect("Stopped")
        screen.expect("prompt> ")
        assert termios.tcgetattr(screen.master) == before
        screen.type("fg; echo status-$?\n")
        screen.expect("exit 9")
        screen.type("back\n")
        screen.expect("got-back")
        screen.expect("status-9")


@pytest.mark.extra
def test_stopping_itself_does_not_escape_the_timeout(caller):
    caller.file("script", "sleep 999 & echo r$((1+1)); read x; kill -STOP $$\n")
    with shell(caller) as screen:
        screen.type("$B run --timeout 5s --read . sh script\n")
        screen.expect("r2")
        inside = descendants(screen.shell)[1:]
        screen.type("\n")
        screen.expect("timed out")
        assert inside and not any(map(is_alive, inside))


@pytest.mark.differs("Terminals")
def test_it_can_open_a_pty_but_cannot_type_into_the_callers(caller):
    caller.file("script.py", """if True:
        import fcntl, os, termios
        master, slave = os.openpty()
        os.write(master, b"inner\\n")
        print(os.read(slave, 99).decode().strip() + "-pty")
        for fd in 0, os.open("/dev/tty", os.O_RDWR):
            try:
                fcntl.ioctl(fd, termios.TIOCSTI, b"x")
            except PermissionError:
                print("refused", os.fstat(0).st_dev != int(os.environ["OUTER"]))
    """)
    with shell(caller) as screen:
        screen.type("$B run --read . --env OUTER=$(stat -Lc %d /dev/stdin) python3 -S script.py\n")
        screen.expect("inner-pty\r\nrefused True\r\nrefused True\r\n")


def test_only_the_streams_that_are_terminals_become_one(caller):
    test = "sh -c 'for n in 0 1 2; do test -t $n && echo tty$n; done; cat'"
    with shell(caller) as screen:
        screen.type(f"echo piped | $B run {test}\n")
        screen.expect("tty1\r\ntty2\r\npiped\r\nprompt> ")
        screen.type(f"$B run {test} >out\n")
        screen.type("typed\n\x04")
        screen.expect("prompt> ")
    assert (caller.project / "out").read_text() == "tty0\ntty2\ntyped\n"
