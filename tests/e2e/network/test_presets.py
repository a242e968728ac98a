"""Each preset with its real tool, beside the same run without it."""

import io
import json
import re
import subprocess
import tarfile
import zipfile
from urllib.parse import urlsplit

import pytest
import yaml

import services
from box import Box
from certificates import MODEL_HOSTS
from containers import Engine
from services import TOKEN

pytestmark = [pytest.mark.host, pytest.mark.once]

# What each preset holds in policy version 1. An item may be taken out of these, and never added.
PINNED = {
    "python": "python3 python pip pip3 uv ./.venv /tmp",
    "node": "node npm npx pnpm yarn env sh ./node_modules ~/.npm",
    "git": "git sh /usr/lib/git-core /usr/libexec/git-core",
    "c": "make cmake ctest ninja meson pkg-config cc c++ gcc g++ clang clang++ as ld ar ranlib sh "
         "/usr/lib/gcc /usr/libexec/gcc ./build",
    "rust": "cargo rustc rustdoc cc ld /usr/lib/gcc /usr/libexec/gcc ./target /tmp",
    "go": "go gofmt ./bin /tmp ~/.cache ~/go",
    "dev": "./ /tmp /var/tmp ~/",
}
BESIDES = {"git": {"preset": {"git": True}},
           "dev": {"preset": {"git": True, "project": True}, "limits": {"disk": "8G"},
                   "protect_settings": True}}
MODELS = dict(zip(["anthropic", "openai", "gemini", "mistral", "openrouter"], MODEL_HOSTS))
PROFILES = ["claude", "codex", "gemini-cli", "opencode"]

OPEN = "https://api.example.test/open"

ADDON = """
int napi_create_int32(void *, int, void **);
void *napi_register_module_v1(void *env, void *exports)
{
    napi_create_int32(env, 42, &exports);
    return exports;
}
"""


@pytest.fixture
def mine(world, user):
    """The user's own settings name the mirrors, so `policy init` finds them."""
    return Box(world, user)


def serve_openly(world, name):
    folder = world.folder / "www/open" / name
    folder.mkdir(parents=True)
    return folder


def tarball(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def twins(box, script, again, preset):
    """Runs a script under the policy from init, then another under that without its preset."""
    box.call("policy", "init")
    done = box.sh(script, "-p", "bailey.yaml")
    text = (box.folder / "bailey.yaml").read_text()
    assert f"use: [{preset}]" in text and not done.denials()
    bare = box.caller.file("../bare.yaml", text.replace(f"use: [{preset}]", ""))
    assert box.sh(f"({again}) >/dev/null 2>&1 || echo refused", "-p", bare).lines == ["refused"]
    return done.lines


def test_no_preset_widens(user):
    listed = json.loads(user.verb("policy", "presets", "--json").stdout)
    assert [preset["name"] for preset in listed] == [*PINNED, *MODELS, *PROFILES]
    for preset in listed[:-len(PROFILES)]:
        name, held = preset["name"], yaml.safe_load(preset["policy"])
        assert held.pop("version") == 1
        if name in MODELS:
            key = f"{name.upper()}_API_KEY"
            assert held == {"secrets": {key: {"from": f"env:{key}", "to": [f"{MODELS[name]}:443"]}}}
        else:
            assert set(held["exec"].pop("allow")) <= set(PINNED[name].split())
            assert set(held.pop("files", {})) <= {"hide"}
            assert held == {"exec": {}, **BESIDES.get(name, {})}


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_grants_nothing_and_each_login_lists_its_requests(user, name):
    held = yaml.safe_load(user.verb("policy", "presets", name).stdout)
    assert held["use"] == "dev" and set(held["files"]) <= {"import", "create"}
    for secret in held["secrets"].values():
        assert secret["only"]
        if "token_url" in secret["from"]:
            requests = [secret["to"]] if isinstance(secret["to"], str) else secret["to"]
            assert all(re.match("(GET|POST|GET,POST) https://[^/*]+/[^*]", to) for to in requests)
            why = "--use", name, "--allow", urlsplit(secret["from"]["token_url"]).netloc, "POST"
            assert user.why(*why, secret["from"]["token_url"])["verdict"] == "deny"


def test_no_login_goes_where_a_key_would_be_minted(user):
    mint = "POST", "https://api.anthropic.com/api/oauth/claude_cli/create_api_key"
    assert user.why("--use", "claude", *mint)["verdict"] == "deny"
    for request, sent in (mint, False), (("POST", "https://api.anthropic.com/v1/messages"), True):
        answer = user.why("--use", "claude", "--allow", "api.anthropic.com", *request)
        assert ("CLAUDE_CODE_OAUTH_TOKEN" in answer["secrets"]) == sent


def test_python_installs_and_imports_native_code(mine):
    services.make_wheel(serve_openly(mine.world, "simple") / "native")
    mine.caller.file("requirements.txt", "native\n")
    mine.caller.file("../home/.config/pip/pip.conf", f"[global]\nindex-url = {OPEN}/simple/\n")
    use = ".venv/bin/python -c 'import native; print(native.answer)'"
    script = ("python3 -m venv --without-pip --system-site-packages .venv\n"
              f".venv/bin/python -m pip install -q --disable-pip-version-check native\n{use}")
    assert twins(mine, script, use, "python") == ["42"]


@pytest.mark.extra
def test_node_installs_and_loads_a_native_addon(mine):
    folder = serve_openly(mine.world, "registry")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "addon.node"],
                   input=ADDON.encode(), check=True)
    about = {"name": "addon", "version": "1.0.0", "main": "addon.node", "bin": {"answer": "cli.js"}}
    tarball(folder / "addon.tgz", {
        "package/package.json": json.dumps(about).encode(),
        "package/addon.node": (folder / "addon.node").read_bytes(),
        "package/cli.js": b"#!/usr/bin/env node\nconsole.log(require('./addon.node'))"})
    version = {**about, "dist": {"tarball": f"{OPEN}/registry/addon.tgz"}}
    (folder / "addon").write_text(json.dumps(
        {"name": "addon", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}))
    mine.caller.file("package.json", "{}")
    mine.caller.file("../home/.npmrc", f"registry={OPEN}/registry/\n")
    use = "node -p 'require(\"addon\")'"
    script = f"npm install --silent addon\n{use}\nnode_modules/.bin/answer"
    assert twins(mine, script, use, "node") == ["42", "42"]


@pytest.mark.extra
def test_go_fetches_tests_and_runs(mine):
    folder = serve_openly(mine.world, "modules/example.test/answer/@v")
    module = "module example.test/answer\n"
    (folder / "v1.0.0.mod").write_text(module)
    (folder / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    with zipfile.ZipFile(folder / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.test/answer@v1.0.0/go.mod", module)
        archive.writestr("example.test/answer@v1.0.0/a.go", "package answer\nconst N = 42\n")
    mine.caller.file("go.mod", "module app\ngo 1.18\nrequire example.test/answer v1.0.0\n")
    mine.caller.file("main.go", 'package main\nimport "example.test/answer"\n'
                                "func main() { println(answer.N) }\n")
    mine.caller.file("../home/.config/go/env", f"GOPROXY={OPEN}/modules,direct\n")
    script = ("export GONOSUMDB=example.test GOFLAGS=-mod=mod\ngo mod download\ngo run . 2>&1\n"
              "go build -o bin/app; bin/app 2>&1; go install; ~/go/bin/app 2>&1")
    assert twins(mine, script, "bin/app", "go") == ["42"] * 3


@pytest.mark.extra
def test_rust_runs_a_build_script_and_the_program(mine):
    mine.caller.file("Cargo.toml", '[package]\nname = "app"\nversion = "0.1.0"\n')
    mine.caller.file("build.rs", 'fn main() { println!("cargo:rustc-env=ANSWER=42"); }')
    mine.caller.file("src/main.rs", 'fn main() { println!(env!("ANSWER")); }')
    assert twins(mine, "cargo run -q --offline", "target/debug/app", "rust") == ["42"]


def test_c_builds_and_runs_also_with_no_other_program(mine):
    mine.caller.file("Makefile", "run: build/app\n\t@build/app\nbuild/app:\n\t@$(CC) -o $@ app.c\n")
    mine.caller.file("app.c", '#include <stdio.h>\nint main(void) { puts("42"); }\n')
    only = mine.caller.policy(use="c", files={"write": "."}, exec={"system": False})
    assert mine.sh("make; id || echo refused", "-p", only).lines == ["42", "refused"]
    assert twins(mine, "make", "make", "c") == ["42"]


def test_git_commits_as_the_user_and_pushes_a_new_branch(box):
    remote = services.make_repository(box.world, f"{box.name}.git")
    box.caller.file("../home/.gitconfig", "[user]\nname = A User\nemail = user@example.test\n")
    url = f"https://api.example.test/public/{remote.name}"
    flags = ("--allow", "api.example.test")
    box.sh(f"git clone -q {url} .", "--write", ".", *flags)
    push = "git checkout -qb {0} origin/main && git commit -qm work --allow-empty && git push -q"
    assert box.sh(push.format("bare") + " || echo no", "--write", ".", *flags).lines == ["no"]
    done = box.sh(push.format("work"), "--use", "git", "--write", ".", *flags)
    assert "error" not in done.stderr and '[branch "work"]' in (
        box.folder / ".git/config").read_text()
    # With no repository granted, only the preset brings the name.
    fresh = f"git clone -q {url} x; cd x; " + push.format("fresh")
    assert box.sh(fresh + " || echo no", *flags).lines == ["no"]
    box.sh(fresh, "--use", "git", *flags)
    authors = box.world.call("git", "-C", remote, "show", "-s", "--format=%an %ae", "work", "fresh")
    assert set(authors.splitlines()) == {"A User user@example.test"}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_preset_sends_its_key_only_to_its_host(mine, seen, name):
    key, other = f"{name.upper()}_API_KEY", MODEL_HOSTS[MODEL_HOSTS.index(MODELS[name]) - 1]
    done = mine.sh(f'curl -sSf -d x -H "X-Api-Key: ${key}" https://{MODELS[name]}/v1/chat; env\n'
                   f"! curl -s https://{other}/", "--use", name, env={key: TOKEN})
    assert [request["headers"]["x-api-key"] for request in seen("web")] == [TOKEN]
    assert TOKEN not in done.everything
    assert key in mine.call("run", "--use", name, "true", status=125)


def test_a_preset_shows_nothing_of_the_host_and_leaves_nothing(caller):
    key = caller.file("../home/.npm/key")
    caller.file(".venv/key")
    caller.link("node_modules", key.parent)
    caller.file("go")
    uses = [word for name in PINNED for word in ("--use", name)]
    look = f"cat {key} {caller.project}/.venv/key {caller.project}/node_modules/key"
    assert caller.shell(look, *uses, "--strict").stdout == ""
    before = sorted(caller.project.iterdir())
    assert caller.shell(look, *uses, "--write", ".").stdout == "content\n"
    assert sorted(caller.project.iterdir()) == before


def test_a_presets_folders_are_in_the_workspace_where_no_folder_is_granted(caller):
    script = "mkdir -p .venv lib; cp /bin/echo .venv; cp /bin/echo lib; .venv/echo a; lib/echo b"
    assert caller.shell(script, "--use", "python", "--use", "c", "--out", "out").stdout == "a\n"
    assert sorted(path.name for path in (caller.project / "out").iterdir()) == [".venv", "lib"]
    assert caller.shell(script).stdout == ""


def test_in_a_container_a_preset_restricts_nothing_or_is_refused(root):
    runc = Engine(root)
    done = runc.run(runc.bundle(runc.hook("--use", "node", use="python")), "exec\t/opt/tool")
    assert done.stdout == "ok\n", done.stderr
    for name, cause in ("git", "/etc/gitconfig"), ("openai", "secrets need the gateway"):
        done = runc.run(runc.bundle(runc.hook(use=name)), "exec\t/opt/tool")
        assert done.stdout == "" and f"preset:{name}:4" in done.stderr and cause in done.stderr
