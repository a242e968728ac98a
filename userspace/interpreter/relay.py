"""One request to the interpreter's server, from standard input, and its answer."""

import errno
import socket
import sys
import time

ADDRESS = "\0bailey-interpreter"
PATIENCE = 60  # seconds for a server that has just been started


def connect() -> socket.socket:
    deadline = time.monotonic() + PATIENCE
    while True:
        server = socket.socket(socket.AF_UNIX)
        error = server.connect_ex(ADDRESS)
        if not error:
            return server
        server.close()
        if time.monotonic() > deadline:
            sys.exit(f"the interpreter's server does not answer: {errno.errorcode[error]}")
        time.sleep(0.01)


def main() -> None:
    """The socket stays open meanwhile, since its end tells the server to interrupt the code."""
    request = sys.stdin.buffer.read().replace(b"\n", b" ") + b"\n"
    server = connect()
    server.sendall(sys.argv[1].encode() + b"\n" + request)
    for line in server.makefile("rb"):
        if line == b"\n":
            return
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
    sys.exit("the interpreter's server ended, and its variables are lost")


main()
