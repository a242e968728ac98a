"""Stands in for a supervisor of release 0.1.0, with the messages that one sends and takes.

Usage: supervisor_version_1.py SOCKET FOLDER. FOLDER is its workspace. It confines nothing.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

PATH, WORKSPACE = map(Path, sys.argv[1:])
SANDBOX = {"sandbox": PATH.name, "state": "completed", "policy": "medium", "substrate": "native",
           "policy_hash": "sha256:" + "0" * 64, "owner": 0, "pid": os.getpid(),
           "started": "2026-01-01T00:00:00.000000Z", "partial": [], "unobserved": []}


def send(channel, message, *fds):
    socket.send_fds(channel, [json.dumps(message).encode()], fds)
    for fd in fds:
        os.close(fd)


def requests(channel):
    while (received := socket.recv_fds(channel, 32768, 3))[0]:
        yield json.loads(received[0]), received[1]


def entry(path):
    status = path.stat()
    return {"path": str(path.relative_to(WORKSPACE)), "mode": status.st_mode & 0o777,
            "size": 0 if path.is_dir() else status.st_size, "folder": path.is_dir()}


def serve(session):
    for request, fds in requests(session):
        op, path = request["op"], WORKSPACE / request.get("path", "")
        if op == "exec":
            status = subprocess.call(request["command"]["argv"], cwd=WORKSPACE,
                                     **dict(zip(("stdin", "stdout", "stderr"), fds)))
            for fd in fds:
                os.close(fd)
            send(session, {"exit_code": status, "outcome": "exited", "denials": []})
        elif op == "put" and (request.get("folder") or "path" not in request):
            path.mkdir(exist_ok=True)
            send(session, {})
        elif op == "put":
            send(session, {}, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, request["mode"]))
        elif op == "list":
            send(session, {"entries": [entry(each) for each in (path, *sorted(path.rglob("*")))]})
        elif op == "get":
            send(session, {}, os.open(path, os.O_RDONLY))
        else:
            print(op, flush=True)
            PATH.unlink()
            send(link, {"op": "leaving"}), send(session, {})
            send(link, {"op": "gone", "clean": True})
            os._exit(0)


with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
    listener.bind(str(PATH))
    listener.listen()
    print("listening", flush=True)
    link = listener.accept()[0]
    send(link, {"op": "describe", "version": 1, "sandbox": SANDBOX})
    for request, fds in requests(link):
        channel = socket.socket(fileno=fds[0])
        send(channel, {} if request["op"] == "attach" else SANDBOX)
        threading.Thread(target=serve, args=[channel], daemon=True).start()
