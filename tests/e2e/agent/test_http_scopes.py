"""The agent holds a token to its scope itself, whatever the process of its connection asks."""

import contextlib
import json
import os
import select
import socket
import threading

import pytest

from agents import generated
from harness import PATIENCE
from namespaces import libc

pytestmark = [pytest.mark.host, pytest.mark.once]
PIDFD_GETFD = 438  # on every architecture


def log_in(service, credential):
    """Asks on bailey-http's link, as each of its processes does, for a connection to the API."""
    listener = os.pidfd_open(service.frontends("bailey-http")[0])
    link = socket.socket(fileno=libc.syscall(PIDFD_GETFD, listener, 0, 0))
    os.close(listener)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with link, ours, theirs:
        ours.settimeout(PATIENCE)
        socket.send_fds(link, [json.dumps(credential).encode()], [theirs.fileno()])
        return socket.socket(fileno=socket.recv_fds(ours, 4096, 1)[1][0])


def carry(listener, given):
    """grpcio takes no descriptor, so it is given a socket that leads to one."""
    given.setblocking(True)
    with given, listener.accept()[0] as client, contextlib.suppress(ConnectionError):
        other = {client: given, given: client}
        while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
            other[source].sendall(data)


def allowed(service, credential, own, sibling):
    """The calls that succeed with it, and the sandboxes that it is shown."""
    import grpc

    api, path, passed = generated()[0], service.folder / "carried.sock", set()
    calls = {"Create": api.CreateRequest(), "Fork": api.ForkRequest(sandbox=own),
             "Update": api.UpdateRequest(sandbox=own, lifetime_ms=600000),
             "GetTokens": api.GetTokensRequest(sandbox=own),
             "ListSnapshots": api.ListSnapshotsRequest(),
             "ListProcesses": api.ListProcessesRequest(sandbox=own),
             "GetUsage": api.GetUsageRequest(sandbox=sibling)}
    path.unlink(missing_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        threading.Thread(target=carry, args=(listener, log_in(service, credential)),
                         daemon=True).start()
        with grpc.insecure_channel(f"unix:{path}", [("grpc.use_local_subchannel_pool", 1)]) as line:
            stub = generated()[1].AgentStub(line)
            shown = {each.sandbox for each in stub.List(api.ListRequest(), PATIENCE).sandboxes}
            for name, request in calls.items():
                try:
                    getattr(stub, name)(request, PATIENCE)
                    passed.add(name)
                except grpc.RpcError as error:
                    assert error.code().name in ("PERMISSION_DENIED", "NOT_FOUND")
    return passed, shown


def test_a_token_has_its_own_sandbox_and_nothing_else_of_its_key(service):
    tenant = service.caller("app")
    service.serve()
    box, sibling = tenant.create(), tenant.create()
    for token, calls in ("trafficAccessToken", set()), ("envdAccessToken", {"ListProcesses"}):
        credential = {"sandbox": box.id, "token": box.about[token]}
        assert allowed(service, credential, box.id, sibling.id) == (calls, {box.id})
    assert allowed(service, {"key": tenant.key}, box.id, sibling.id) == (
        {"Create", "Fork", "Update", "GetTokens", "ListSnapshots", "ListProcesses", "GetUsage"},
        {box.id, sibling.id})
