"""What a program outside the system's folders is granted with, and what a child finds on PATH."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from abi import LOADER
from harness import READ_ONLY, SYSTEM_PATH, follow

pytestmark = pytest.mark.lsm

SCRIPT = "#!/bin/sh\necho {}\n"
PYTHON = Path("/usr/bin/python3").resolve()
UV = "/usr/local/lib/bailey-tests/uv/bin/uv"  # see scripts/install-deps


def on_path(*folders):
    return {"PATH": ":".join([*map(str, folders), SYSTEM_PATH])}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A library, and programs that need it, find it in several ways, and print 7."""
    folder = tmp_path_factory.mktemp("built")
    (folder / "seven.c").write_text("int seven(void) { return 7; }")
    (folder / "main.c").write_text('int seven(void), printf(const char *, ...);\n'
                                   'int main(void) { printf("%d", seven()); }')
    subprocess.run("cc -shared -fPIC seven.c -o libseven.so && cc -c main.c", shell=True,
                   cwd=folder, check=True)

    def link(*options):
        subprocess.run(["cc", "main.o", "-L.", "-lseven", *options], cwd=folder, check=True)
        return (folder / "a.out").read_bytes()
    link.library = (folder / "libseven.so").read_bytes()
    return link


def test_a_pyenv_shim_runs_the_version_that_it_would_outside(caller):
    pyenv = caller.home / ".pyenv"
    for version in ("3.1", "3.2"):
        caller.file(pyenv / f"versions/{version}/bin/python3",
                    SCRIPT.format(f"{version}; ls -A ~; touch {pyenv}/x"), 0o755)
    caller.file(pyenv / "libexec/pyenv",
                f'#!/bin/sh\nexec {pyenv}/versions/${{PYENV_VERSION:-3.1}}/bin/"$2"\n', 0o755)
    caller.file(pyenv / "shims/python3",
                f"#!/usr/bin/env bash\nexec {pyenv}/libexec/pyenv exec python3\n", 0o755)
    caller.file("../home/.ssh/id")
    environment = {"PATH": f"{pyenv}/shims:{SYSTEM_PATH}"}
    done = caller.run("python3", env=environment)
    assert done.stdout.split() == ["3.1", ".pyenv"]
    assert os.strerror(READ_ONLY) in done.stderr
    caller.file(".python-version", "3.2\r\n")
    assert caller.run("python3", env=environment).stdout.split() == ["3.2", ".pyenv"]


def test_an_nvm_script_finds_its_own_node(caller):
    version = caller.home / ".nvm/versions/node/v1"
    caller.file(version / "bin/node", SCRIPT.format('nvm "$(basename "$1")"; ls -A ~/.nvm'), 0o755)
    caller.file(version / "lib/node_modules/npm/cli.js", "#!/usr/bin/env node\n", 0o755)
    caller.link(version / "bin/npm", "../lib/node_modules/npm/cli.js")
    caller.file("../home/.nvm/token")
    done = caller.run("npm", env={"PATH": f"{version}/bin:{SYSTEM_PATH}"})
    assert done.stdout.split() == ["nvm", "npm", "versions"], done.stderr


def test_rustup_is_granted_without_cargos_credentials(caller):
    caller.file("../home/.cargo/bin/rustup", SCRIPT.format("~/.cargo/* ~/.rustup/*"), 0o755)
    caller.link("../home/.cargo/bin/cargo", "rustup")
    caller.file("../home/.cargo/credentials.toml")
    caller.file("../home/.rustup/settings.toml")
    done = caller.run("cargo", env={"PATH": f"{caller.home}/.cargo/bin:{SYSTEM_PATH}"})
    assert [os.path.basename(path) for path in done.stdout.split()] == ["bin", "settings.toml"]


def test_a_lone_program_on_path_is_granted_alone_and_beats_the_systems(caller):
    caller.file("../home/bin/true", SCRIPT.format("mine ~/bin/*"), 0o755)
    caller.file("../home/bin/other")
    done = caller.run("true", env={"PATH": f"{caller.home}/bin:{SYSTEM_PATH}"})
    assert done.stdout == f"mine {caller.home}/bin/true\n"


def test_an_unknown_prefix_is_granted_without_what_lies_at_its_top(caller):
    caller.file("../home/app/bin/app", SCRIPT.format("$(ls -A ~/app)"), 0o755)
    caller.file("../home/app/lib/code")
    caller.file("../home/app/.env")
    done = caller.run("app", env={"PATH": f"{caller.home}/app/bin:{SYSTEM_PATH}"})
    assert done.stdout == "bin lib\n"


def test_a_planted_symlink_on_path_grants_nothing(caller):
    private = caller.file("../home/scripts/deploy", SCRIPT.format("secret"), 0o755)
    caller.link(".venv/bin/python3", private)
    done = caller.run("--write", ".", "python3",
                      env={"PATH": f"{caller.project}/.venv/bin:{SYSTEM_PATH}"})
    assert (done.returncode, done.stdout) == (126, "")


def test_a_program_gets_its_own_loader_and_libraries(caller, built):
    """It is laid out as Homebrew does it, in a prefix that bailey cannot recognise."""
    top = caller.home / "brew"
    caller.file(top / "kegs/seven/1/lib/libseven.so", built.library)
    caller.link(top / "links/seven", "../kegs/seven/1")
    caller.link(top / "loader/ld.so", LOADER)
    caller.file(top / "kegs/tool/1/bin/tool", mode=0o755, content=built(
        f"-Wl,-rpath,$ORIGIN/../lib:{top}/links/seven/lib,--dynamic-linker={top}/loader/ld.so"))
    caller.link(top / "bin/tool", "../kegs/tool/1/bin/tool")
    caller.file(top / "kegs/seven/1/private")
    done = caller.shell(f"tool; ls {top}/kegs/seven/1", "--exec", "tool", env=on_path(top / "bin"))
    assert (done.stdout, done.stderr) == ("7lib\n", "")


def test_a_library_on_the_callers_own_path_is_found(caller, built):
    library = caller.file("../home/libraries/libseven.so", built.library)
    tool = caller.file("../home/bin/tool", built(), 0o755)
    done = caller.run("tool", env=on_path(tool.parent) | {"LD_LIBRARY_PATH": str(library.parent)})
    assert (done.stdout, done.stderr) == ("7", "")


def test_a_path_in_a_file_that_a_task_could_write_grants_only_a_toolchain(caller, built):
    library = caller.file("../home/other/lib/libseven.so", built.library)
    caller.file("tool", built(f"-Wl,-rpath,{library.parent}"), 0o755)
    flags = ["--write", ".", "--exec", "."]
    refused = caller.run(*flags, "./tool")
    assert (refused.returncode, follow(refused.stderr)) == (127, ["--exec", str(library)])
    assert caller.run(*flags, *follow(refused.stderr), "./tool").stdout == "7"
    caller.folder("../home/other/conda-meta")
    assert caller.run(*flags, "./tool").stdout == "7"
    caller.file("../home/other/.env")
    assert caller.run(*flags, "./tool").returncode == 127


def test_a_file_that_is_no_library_is_not_granted_as_one(caller, built):
    key = caller.file("../home/.ssh/libseven.so", "key")
    tool = caller.file("../home/bin/tool", built(f"-Wl,-rpath,{key.parent}"), 0o755)
    assert caller.shell(f"cat {key}", "--exec", "tool", env=on_path(tool.parent)).stdout == ""


def test_dotnet_gets_its_runtimes_and_not_its_keys(caller):
    top = caller.home / ".dotnet"
    caller.file(top / "dotnet", SCRIPT.format("$(ls ~/.dotnet) $DOTNET_ROOT"), 0o755)
    for name in ("host/fxr/9/libhostfxr.so", "shared/App/9/App.dll", "corefx/cryptography/key"):
        caller.file(top / name)
    done = caller.run("dotnet", env=on_path(top) | {"DOTNET_ROOT": str(top)})
    assert done.stdout == f"dotnet host shared {top}\n"


def test_a_program_that_needs_what_lies_beside_it_gets_the_flag_named(caller):
    tool = caller.file("../home/my app/app", '#!/bin/sh\ncat "${0%/*}/data"\n', 0o755)
    caller.file("../home/my app/data")
    refused = caller.run("app", env=on_path(tool.parent))
    assert (refused.returncode, refused.stdout) == (1, "")
    done = caller.run(*follow(refused.stderr), "app", env=on_path(tool.parent))
    assert (done.stdout, done.stderr) == ("content\n", "")


def test_a_child_that_gets_another_program_than_the_callers_is_reported(caller):
    mine = caller.file("../home/.nvm/versions/node/v1/bin/uname", SCRIPT.format("mine"), 0o755)
    caller.file(mine.with_name("id"), SCRIPT.format("mine"), 0o755)
    environment = on_path(mine.parent)
    quiet = caller.shell("ls -A ~; /usr/bin/uname", env=environment)
    assert (quiet.stdout, quiet.stderr) == ("Linux\n", "")
    done, receipt = caller.receipt("sh", "-c", "env uname 2>/dev/null", env=environment)
    assert (done.returncode, done.stdout) == (0, "Linux\n")
    assert [(event["target"], event["error"]) for event in receipt["denials"]] == [
        (str(mine), "/usr/bin/uname was found in its place")]
    done = caller.shell("env uname", *follow(done.stderr), env=environment)
    assert (done.stdout, done.stderr) == ("mine\n", "")


def test_so_is_one_that_passes_over_a_program_which_may_not_run(caller):
    environment = on_path(caller.file("bin/uname", SCRIPT.format("mine"), 0o755).parent)
    done = caller.shell("env uname", "--write", ".", env=environment)
    assert (done.stdout, "/usr/bin/uname was found" in done.stderr) == ("Linux\n", True)
    remedy = follow(done.stderr.split("in its place")[1])
    assert caller.shell("env uname", "--write", ".", *remedy, env=environment).stdout == "mine\n"


def test_a_child_that_is_not_found_gets_a_hint(caller):
    environment = on_path(caller.file("../home/bin/tool", SCRIPT.format("mine"), 0o755).parent)
    assert "--exec NAME" in caller.shell("tool", env=environment).stderr
    assert caller.shell("exit 1", env=environment).stderr == ""


def make_virtualenv(caller, folder, base):
    caller.file(f"{folder}/pyvenv.cfg", f"home = {base.parent}\n")
    return caller.link(f"{folder}/bin/python", base)


@pytest.mark.parametrize("folder", [".venv", "services/api/.venv"])
def test_a_virtualenv_gets_its_base(caller, folder):
    base = caller.file("../home/pythons/3/bin/python3", SCRIPT.format("base"), 0o755)
    caller.folder("../home/pythons/3/lib")
    done = caller.shell(str(make_virtualenv(caller, folder, base)), "--write", ".")
    assert (done.stdout, done.stderr) == ("base\n", "")


def test_a_virtualenv_whose_base_is_no_toolchain_is_kept_from_harm(caller):
    base = caller.file("../home/scripts/deploy", SCRIPT.format("private"), 0o755)
    python = make_virtualenv(caller, ".venv", base)
    script = f"{python} || rm -rf .venv"
    done = caller.shell(script, "--write", ".")
    assert (done.returncode, done.stdout, python.is_symlink()) == (1, "", True)
    assert caller.shell(script, "--write", ".", *follow(done.stderr)).stdout == "private\n"


@pytest.mark.extra
@pytest.mark.parametrize("flags", [[], ["--use", "python"], ["--use", "dev"]])
def test_uv_keeps_a_virtualenv_whose_python_it_manages(caller, flags):
    base = caller.home / ".local/share/uv/python/cpython"
    python = caller.file(base / "bin" / PYTHON.name, PYTHON.read_bytes(), 0o755)
    caller.link(base / "bin/python3", PYTHON.name)
    caller.link(base / "lib" / PYTHON.name, f"/usr/lib/{PYTHON.name}")
    caller.environment |= on_path(Path(shutil.copy(UV, caller.folder("../home/.local/bin"))).parent)
    caller.file("pyproject.toml", '[project]\nname="p"\nversion="0"\nrequires-python=">=3.9"\n')
    assert caller.host("uv", "venv", "--offline", "-p", python).returncode == 0
    mine = caller.file(f".venv/lib/{PYTHON.name}/site-packages/mine.py", "print('kept')")
    done = caller.run("--write", ".", *flags, "uv", "run", "--offline", "python", "-m", "mine")
    assert (done.stdout, mine.exists()) == ("kept\n", True), done.stderr
