"""E2B's unmodified packages, in a world with no way out, with its resolver and over TLS."""

import subprocess
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, REPOSITORY, SANITIZED
from manual import blocks
from served import ADDRESS, DOMAIN

pytestmark = [pytest.mark.host, pytest.mark.once, pytest.mark.extra]
SDK = REPOSITORY / "build/tests/e2b-sdk"
NODE = "/usr/local/lib/bailey-tests/agents/bin/node"  # see scripts/install-deps


def node(service, *words, **variables):
    assert SDK.exists(), "make test-all installs the SDK"
    return service.world.call(NODE, *words, cwd=SDK.resolve(), timeout=PATIENCE,
                              stdin=subprocess.DEVNULL, env={
                                  "NODE_EXTRA_CA_CERTS": str(service.world.folder / "ca.pem"),
                                  **variables})


@pytest.mark.parametrize("substrate", ["native", "gvisor"])
@pytest.mark.parametrize("scenario", ["commands", "input", "files", "code", "ports_and_snapshots"])
def test_an_application_needs_only_the_variables(service, scenario, substrate):
    def watch_memory():
        while not done.wait(0.1):
            peaks.append(service.peak_memory())

    for name in ("base", "code-interpreter-v1") if substrate != "native" else ():
        service.install(name, substrate=substrate)
    key, service.address = service.caller("app").key, (ADDRESS, 443)
    service.serve(tls=True)
    peaks, done = [], threading.Event()
    watcher = threading.Thread(target=watch_memory)
    watcher.start()
    try:
        assert node(service, Path(__file__).with_name("e2b_scenarios.mjs"), SDK.resolve(), scenario,
                    E2B_API_KEY=key, E2B_DOMAIN=DOMAIN) == "done\n"
    finally:
        done.set()
        watcher.join()
    assert {line["substrate"] for line in service.ps()} <= {substrate}
    assert SANITIZED or max(peaks) < 16 << 20


def test_the_manuals_example(service):
    key = service.caller("app").key
    url = "http://%s:%d" % service.serve().address
    assert node(service, "--input-type=module", "--eval", blocks("docs/http.md", "js")[0],
                E2B_API_KEY=key, E2B_API_URL=url, E2B_SANDBOX_URL=url) == "hello\n42\n"
