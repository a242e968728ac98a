"""Images from Debian's docker-registry, and packages from a mirror, on a network of their own."""

import base64
import difflib
import hashlib
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import SUBSTRATE, SYSTEM_PATH
from layouts import Layout, layout_of
from stores import cache_of, layers_in
from world import World

sys.path.append(str(Path(__file__).parents[1] / "agent"))
from agents import Agent  # noqa: E402
from served import Service  # noqa: E402

pytestmark = [pytest.mark.host, pytest.mark.extra, pytest.mark.usefixtures("stores")]
DEBIAN = Path("/usr/local/lib/bailey-tests/debian")  # see scripts/install-deps
HOST = "app.example.test"
REGISTRY, PLAIN, MIRROR = f"{HOST}:5000", f"{HOST}:5001", f"{HOST}:8000"
CODE = "".join(f"value_{number}() {{ echo old; }}\n" for number in range(20))


class Depot(World):
    def __init__(self, folder):
        super().__init__(folder, {}, ["192.0.2.11"])
        (folder / "hosts").write_text(f"192.0.2.11 {HOST}\n")
        self.call("mount", "--bind", folder / "hosts", "/etc/hosts")
        self.call("htpasswd", "-cbB", folder / "users", "someone", "password")
        guarded = {"auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}}}
        tls = {"tls": dict.fromkeys(("certificate", "key"), str(folder / "good.pem"))}
        self.serve_registry(5000, tls, guarded)
        self.serve_registry(5001, {}, {})
        (folder / "mirror").mkdir()
        self.call("sh", "-ec", f"cp {DEBIAN}/*.deb .; dpkg-scanpackages . >Packages 2>/dev/null",
                  cwd=folder / "mirror")
        self.serve(8000, sys.executable, "-m", "http.server", "-b", "192.0.2.11", "-d",
                   folder / "mirror", stderr=subprocess.DEVNULL)

    def serve_registry(self, port, http, others):
        path = self.folder / f"registry-{port}.yml"
        path.write_text(json.dumps({
            "version": "0.1", "http": {"addr": f"192.0.2.11:{port}", **http}, **others,
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "registry")}}}))
        self.serve(port, "docker-registry", "serve", path, stderr=subprocess.DEVNULL,
                   stdout=(self.folder / "requests").open("a"))

    def push(self, layout, name, *flags):
        """Returns the digest that the registry has for it."""
        self.call("skopeo", "copy", "-q", "--dest-tls-verify=false", *flags, f"oci:{layout}",
                  f"docker://{PLAIN}/{name}")
        manifest = self.call("skopeo", "inspect", "--raw", "--tls-verify=false",
                             f"docker://{PLAIN}/{name}", text=False)
        return "sha256:" + hashlib.sha256(manifest).hexdigest()

    def downloads(self):
        return (self.folder / "requests").read_text().count('"GET /v2/app/blobs/')

    def verb(self, caller, *words, status=0):
        identity = ["setpriv", "--reuid", caller.uid, "--regid", caller.uid, "--clear-groups"]
        done = subprocess.run(
            self.command(*identity, caller.bailey, *words, cwd=caller.project), text=True,
            capture_output=True, stdin=subprocess.DEVNULL,
            env=caller.environment | {"SSL_CERT_FILE": str(self.folder / "ca.pem"),
                                      "XDG_RUNTIME_DIR": str(caller.home)})
        assert done.returncode == status, done.stderr
        return done


@pytest.fixture(scope="module")
def depot():
    with tempfile.TemporaryDirectory(prefix="bailey-world-") as folder:
        world = Depot(Path(folder))
        yield world
        world.close()


def log_in(caller):
    login = {"auths": {REGISTRY: {"auth": base64.b64encode(b"someone:password").decode()}}}
    caller.file("../home/.docker/config.json", json.dumps(login))


@pytest.mark.once
def test_an_image_is_pulled_with_the_users_login_and_run_by_name_or_digest(depot, caller):
    digest = depot.push(layout_of({"word": b"one"}).write(caller, "one"), "app:1", "--format=v2s2")
    name = f"{REGISTRY}/app:1"
    refused = depot.verb(caller, "run", "--image", name, "true", status=125)
    assert "bailey image pull" in refused.stderr
    assert "unauthorized" in depot.verb(caller, "image", "pull", name, status=125).stderr
    log_in(caller)
    pulled = depot.verb(caller, "image", "pull", name)
    assert pulled.stdout == f"{name} {digest}\n" and "unpacking layer 2 of 2" in pulled.stderr
    caller.file(f"{name}/planted")
    for image in (name, f"{REGISTRY}/app@{digest}", digest):
        assert depot.verb(caller, "run", "--image", image, "cat", "/word").stdout == "one"
    assert name in depot.verb(caller, "image", "list").stdout
    assert name not in depot.verb(caller, "image", "prune").stdout
    assert name in depot.verb(caller, "image", "rm", name).stdout

    depot.push(layout_of({"word": b"two"}).write(caller, "two"), "app:1")
    depot.verb(caller, "image", "pull", f"{REGISTRY}/app@{digest}", name)
    assert [depot.verb(caller, "run", "--image", image, "cat", "/word").stdout
            for image in (digest, name)] == ["one", "two"]
    for missing in (f"{REGISTRY}/app:none", f"{REGISTRY}/app@sha256:{'0' * 64}"):
        assert "manifest unknown" in depot.verb(caller, "image", "pull", missing, status=125).stderr
    assert "not an image's name" in depot.verb(caller, "image", "pull", "App", status=125).stderr


@pytest.mark.once
def test_a_layer_is_downloaded_once_unless_it_lies_on_others(depot, user):
    one, two, name = {"one": b"1"}, {"two": b"2"}, f"{PLAIN}/app"
    for tag, layers in [("a", [one]), ("b", [one, two]), ("c", [two, one])]:
        depot.push(layout_of(*layers).write(user, tag), f"app:{tag}")
    depot.push(user.project / "c", "zstd:c", "--dest-compress-format=zstd")
    assert "HTTP response" in depot.verb(user, "image", "pull", f"{name}:a", status=125).stderr
    counts = [depot.downloads()]
    for tag in "aab":
        depot.verb(user, "image", "pull", "--insecure", f"{name}:{tag}")
        counts.append(depot.downloads())
    assert [after - before for before, after in zip(counts, counts[1:])] == [3, 0, 2]
    for image in (f"{name}:c", f"{PLAIN}/zstd:c"):
        depot.verb(user, "image", "pull", "--insecure", image)
        assert depot.verb(user, "run", "--image", image, "cat", "/one", "/two").stdout == "12"
    assert len(layers_in(cache_of(user))) == 5


def test_a_package_is_installed_and_twenty_forks_each_try_a_patch(depot, root):
    testbed = {"testbed/code.sh": CODE.encode(), "original/code.sh": CODE.encode(),
               "etc/apt/sources.list": f"deb [trusted=yes] http://{MIRROR} ./\n".encode(),
               "etc/apt/.wh.sources.list.d": b"",
               "testbed/test": b'#!/bin/sh\n. ./code.sh; [ "$(value_$1)" = "new$1" ]\n'}
    layout = Layout()
    layout.add(layout.manifest([(DEBIAN / "root.tar").read_bytes(), testbed],
                               [f"PATH={SYSTEM_PATH}"], WorkingDir="/testbed"))
    depot.push(layout.write(root, "debian"), "debian:12")
    log_in(root)
    depot.verb(root, "image", "pull", image := f"{REGISTRY}/debian:12")
    agent, flags = Agent(root, depot), ["--substrate", SUBSTRATE, "--as-root"]

    def attempt(number):
        fork = agent.call("fork", source).stdout.strip()
        patched = CODE.replace(f"_{number}() {{ echo old", f"_{number}() {{ echo new{number}")
        patch = "".join(difflib.unified_diff(CODE.splitlines(True), patched.splitlines(True),
                                             "code.sh", "code.sh"))
        agent.sh(fork, f"! ./test {number} && patch && ./test {number}", input=patch)
        return fork, patch

    try:
        agent.start()
        source = agent.create(*flags, "--image", image, "--writable-root", "--allow", MIRROR)
        assert agent.sh(source, """apt-get -qq update && apt-get -y install patch sudo cron >&2 &&
                                   stat -c %a,%G /usr/bin/sudo /usr/bin/crontab""",
                        "--env", "DEBIAN_FRONTEND=noninteractive").stdout.split() == [
            "755,root", "755,crontab"]
        agent.call("snapshot", source, "installed")
        with ThreadPoolExecutor(4) as pool:
            patches = dict(pool.map(attempt, range(20)))
        compare = "diff -u --label code.sh --label code.sh /original/code.sh code.sh; true"
        assert {fork: agent.sh(fork, compare).stdout for fork in patches} == patches
        assert len(set(patches.values())) == 20
        for sandbox in (source, agent.create(*flags, "--from", "installed")):
            assert agent.sh(sandbox, f"{compare}; command -v patch").stdout == "/usr/bin/patch\n"
        fresh = agent.create(*flags, "--image", image)
        assert agent.sh(fresh, "cat /testbed/code.sh; command -v patch", status=127).stdout == CODE
        assert any(event["verdict"] == "allow" and MIRROR in event["target"]
                   for event in agent.audit)
    finally:
        agent.close()


@pytest.mark.once
def test_a_pulled_image_is_a_template_for_the_keys_that_have_it(depot, root):
    name, service = f"{REGISTRY}/template:1", Service(root, depot)
    depot.push(layout_of({"word": b"one"}).write(root, "template"), "template:1")
    log_in(root)
    depot.verb(root, "image", "pull", name)
    named, every = service.caller("named", f"images={name}"), service.caller("every", "images=*")
    try:
        service.serve()
        assert "images=" in service.caller("other").refusal(name)
        assert every.refusal(f"{REGISTRY}/app:none").startswith("404")
        assert every.refusal(str(root.project / "template")).startswith("404")
        box = named.create(name)
        assert box.sh("cat /word; echo two >kept") == "one"
        saved = named.api("POST", f"{box.path}/snapshots", {})[1]["snapshotID"]
        assert named.create(saved).sh("cat /word kept") == "onetwo\n"
        assert every.refusal(saved).startswith("404")
        assert named.api("DELETE", f"/templates/{saved}")[0] == 204
    finally:
        service.close()
