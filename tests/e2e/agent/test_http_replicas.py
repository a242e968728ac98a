"""Two agents that serve the same keys, as the chart runs them."""

import contextlib
import signal
import subprocess

import pytest

from harness import PATIENCE, wait_until
from served import Service

pytestmark = [pytest.mark.host, pytest.mark.once]


@pytest.fixture
def pair(service, root, agents_world):
    """Starts them, with options for both, and gives a caller through each."""
    def start(*flags, tls=(False, False)):
        tenant, second.keys = service.caller("app"), service.keys
        names = ["%s:%d" % service.address, "localhost:%d" % second.address[1]]
        for each, name, pem in zip((service, second), names, tls):
            each.serve("--replicas", ",".join(names), "--replica", name, *flags, tls=pem)
        return tenant, tenant.through(second)

    second = Service(root, agents_world, "second")
    yield start
    second.close()


@pytest.mark.parametrize("tls", [False, True])
def test_any_replica_serves_any_sandbox_and_snapshot(pair, tls):
    first, second = pair(tls=(tls, tls))
    made = first.create()
    box, other = made.through(second.service).run_server(), second.create()
    assert (box.id[12:], other.id[12:]) == ("r0", "r1") and made.sh("ls server.py")
    assert box.port(3000, "/big", box.visitor)[1] == bytes(50 << 20)
    assert first.ids() == second.ids() == {box.id, other.id}
    with second.service.open("GET", "/v2/sandboxes?limit=1", None,
                             {"X-API-Key": first.key}) as page:
        assert other.id.encode() in page.read()
    rest = first.api("GET", f"/v2/sandboxes?limit=1&nextToken={page.getheader('X-Next-Token')}")[1]
    assert [each["sandboxID"] for each in rest] == [box.id]
    assert second.api("POST", f"{box.path}/snapshots", {"name": "a"})[1]["snapshotID"] == "a:r0"
    assert second.create("a:r0").sh("ls server.py") and "404" in first.refusal("a")
    assert len(second.api("GET", "/snapshots")[1]) == 1
    assert second.api("DELETE", "/templates/a:r0")[0] == second.api("DELETE", box.path)[0] == 204
    for ending in "", "r2", "r", "r0@127.0.0.1:80", "r-1":
        assert first.api("GET", other.path[:-2] + ending)[0] == 404
    stranger = first.service.caller("stranger")
    assert stranger.api("GET", other.path)[0] == 404 and stranger.ids() == set()
    assert other.through(first.service).port(3000)[0] == 401


def test_a_replica_with_another_tls_key_is_told_nothing(pair, agents_world):
    first, second = pair(tls=(True, agents_world.folder / "stranger.pem"))
    second.service.tls.check_hostname, second.service.tls.verify_mode = False, 0
    status, body = first.api("GET", second.create().path)
    assert status == 502 and "TLS key" in body["message"]


def test_a_full_replica_passes_a_create_on_and_a_lost_one_loses_only_its_own(pair):
    first, second = pair("--max-sandboxes", "1")
    box, other = first.create(), first.create()
    assert other.id.endswith("r1") and first.refusal().startswith("429")
    second.service.stop()
    assert first.ids() == {box.id} and first.refusal().startswith("429")
    assert other.through(first.service).envd("GET", "/health")[0] == 502


def test_a_replica_that_drains_serves_what_it_has_and_makes_no_more(pair):
    first, second = pair("--drain", "1h")
    box, service = first.create(), first.service
    service.process.send_signal(signal.SIGTERM)
    wait_until(lambda: service.get("/readyz")[0] == 503)
    assert first.create().id.endswith("r1") and box.through(second.service).sh("echo on") == "on\n"
    assert second.api("DELETE", box.path)[0] == 204 and service.process.wait(PATIENCE) == 0


def test_it_outlasts_its_last_sandbox_for_a_caller_who_is_still_connected(service):
    tenant = service.caller("app")
    service.serve("--drain", "1h")
    box = tenant.create()
    service.process.send_signal(signal.SIGTERM)
    wait_until(lambda: service.get("/readyz")[0] == 503)
    with contextlib.closing(service.connection()) as connection:
        assert tenant.api("DELETE", box.path, connection=connection)[0] == 204
        with pytest.raises(subprocess.TimeoutExpired):
            service.process.wait(1)
        assert tenant.api("GET", "/v2/sandboxes", connection=connection) == (200, [])
    assert service.process.wait(PATIENCE) == 0


def test_what_is_left_after_draining_is_removed(agent):
    sandbox = agent.start("--drain", "200ms").create()
    assert agent.stop() == 0 and agent.is_gone(sandbox)
