"""A new user follows the README's walk-through, with the commands taken from the README itself."""

import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

import certificates
from harness import REPOSITORY
from world import World

pytestmark = [pytest.mark.host, pytest.mark.once]

KEY = "sk-made-up-for-this-test"
ADDRESS = "192.0.2.30"
CODER = """#!/usr/bin/env node
const fs = require("fs"), home = require("os").homedir();
const settings = JSON.parse(fs.readFileSync(`${home}/.config/coder/settings.json`));
const read = path => { try { return fs.readFileSync(path, "utf8"); } catch { return "hidden"; } };
console.log("key:", process.env.MODEL_KEY, "others:", read(`${home}/.ssh/id`),
            read(".env") || "empty");
fetch("https://api.example.com/v1/edit", {
  method: "POST",
  headers: {authorization: `Bearer ${process.env.MODEL_KEY}`},
  body: JSON.stringify({model: settings.model, task: process.argv[2], file: read("greet.js")}),
}).then(async reply => {
  if (!reply.ok) throw new Error(`status ${reply.status}`);
  fs.writeFileSync("greet.js", (await reply.json()).text);
});
"""


@pytest.fixture
def cloud():
    with tempfile.TemporaryDirectory(prefix="bailey-readme-") as name:
        folder = Path(name)
        world = World(folder, {"api.example.com": [ADDRESS]}, [ADDRESS, "192.0.2.11", "192.0.2.12"])
        try:
            world.start_mocks("192.0.2.12")
            key, own = certificates.issue("model", names=["api.example.com"])
            certificate = own.public_bytes(certificates.PEM)
            (folder / "model-ca.pem").write_bytes(certificate)
            (folder / "model.pem").write_bytes(certificate + key.private_bytes(
                certificates.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
            model = world.start("/usr/bin/python3", Path(__file__).with_name("model.py"), ADDRESS,
                                folder / "model.pem", KEY, stdout=subprocess.PIPE)
            assert model.stdout.readline() == b"ready\n"
            yield world
        finally:
            world.close()


def test_the_walk_through(cloud, user):
    section = (REPOSITORY / "README.md").read_text().split("## Let an agent edit")[1]
    run, diff, apply = re.findall(r"```sh\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
    user.file("../home/.local/lib/node_modules/coder/cli.js", CODER, 0o755)
    user.link("../home/.local/bin/coder", "../lib/node_modules/coder/cli.js")
    user.file("../home/.config/coder/settings.json", '{"model": "small"}')
    user.file("../home/.ssh/id")
    user.file("../home/project/.env")
    greet = user.file("../home/project/greet.js", 'console.log("Helo");\n')
    user.host("sh", "-ec", "git init -q; git add .; git -c user.name=n -c user.email=n@x.test "
              "commit -qm start", cwd=greet.parent, check=True)
    environment = user.environment | {
        "PATH": f"{user.programs}:{user.home}/.local/bin:{user.environment['PATH']}",
        "MODEL_KEY": KEY, "SSL_CERT_FILE": str(cloud.folder / "model-ca.pem")}
    shown = cloud.call(
        "setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups", "sh", "-ec",
        "echo ====\n".join([run, "cat greet.js\n", diff, apply]),
        env=environment, cwd=user.top, stdin=subprocess.DEVNULL, timeout=180)
    ran, meanwhile, reviewed, applied = shown.split("====\n")
    assert re.fullmatch(r"key: \S+ others: hidden empty\n", ran) and KEY not in shown
    assert "undefined" not in ran and meanwhile == 'console.log("Helo");\n'
    assert reviewed.endswith('-console.log("Helo");\n+console.log("Hello");\n')
    assert applied.endswith(" M greet.js\n") and greet.read_text() == 'console.log("Hello");\n'
