"""What `make install` and `make deb` put on a host. tests/package/ tries them on a clean one."""

import json
import re
import subprocess

import pytest

from harness import REPOSITORY, SYSTEM_PATH
from manual import follow_quick_start

pytestmark = [pytest.mark.host, pytest.mark.once]
BUILD = REPOSITORY / "build"


def output(*command):
    return subprocess.check_output(list(map(str, command)), text=True, cwd=REPOSITORY,
                                   env={"PATH": SYSTEM_PATH})


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_the_installed_programs_run_the_quick_start_and_uninstall_leaves_none(caller):
    prefix = caller.top / "a prefix"
    neighbour = caller.file(prefix / "share/man/man1/other.1")
    output("make", "install", f"PREFIX={prefix}")
    # With a network of its own, nothing in the examples could reach the real one.
    user = [f"--reuid={caller.uid}", f"--regid={caller.uid}", "--clear-groups"]
    follow_quick_start(lambda script: subprocess.check_output(
        ["unshare", "--net", "setpriv", *user, "sh", "-c", script], text=True, cwd=caller.project,
        stdin=subprocess.DEVNULL,
        env=caller.environment | {"PATH": f"{prefix}/bin:{SYSTEM_PATH}"}))
    output("make", "uninstall", f"PREFIX={prefix}")
    assert files_in(prefix) == {str(neighbour.relative_to(prefix))}


def test_destdir_is_in_no_installed_file(tmp_path):
    output("make", "install", "PREFIX=/opt/b", f"DESTDIR={tmp_path}")
    top = tmp_path / "opt/b"
    assert all(name.startswith("opt/b/") for name in files_in(tmp_path))
    assert (top / "bin/bailey").resolve() == top / "libexec/bailey/bailey"
    unit = top / "lib/systemd/system/baileyd.service"
    assert "ExecStart=/opt/b/bin/baileyd\n" in unit.read_text()
    assert " /opt/b/libexec/bailey/bailey{,d} " in (top / "share/bailey/apparmor").read_text()
    assert json.loads((top / "share/bailey/hook.json").read_text())["hook"]["path"] == \
        "/opt/b/bin/bailey"


def test_no_installed_program_has_openssl_linked_in(tmp_path):
    output("make", "install", f"PREFIX={tmp_path}")
    for program in (tmp_path / "libexec/bailey").iterdir():
        assert b"OPENSSLDIR" not in program.read_bytes(), program
    for name in ("bailey-gateway", "bailey-secrets"):
        assert "libssl.so" in output("readelf", "--dynamic", tmp_path / "libexec/bailey" / name)


def test_the_package_is_whole_and_uses_debians_libraries(tmp_path):
    output("make", "deb")
    package = max(BUILD.glob("bailey_*.deb"), key=lambda path: path.stat().st_mtime)
    assert {"libssl", "libbpf", "libseccomp"} <= set(
        re.findall(r"lib[a-z]+", output("dpkg-deb", "--field", package, "Depends")))
    listing = output("dpkg-deb", "--contents", package)
    assert set(re.findall(r"^(\S+ \S+)", listing, re.M)) == {
        f"{mode} root/root" for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx")}
    output("dpkg-deb", "--extract", package, tmp_path)
    assert files_in(tmp_path / "usr") >= {
        "bin/bailey", "bin/baileyd", "libexec/bailey/bailey-gateway", "libexec/bailey/bailey-probe",
        "libexec/bailey/bailey-secrets", "lib/systemd/system/baileyd.service",
        "share/man/man1/bailey-run.1.gz", "share/man/man8/baileyd.8.gz", "share/bailey/apparmor",
        "share/bash-completion/completions/bailey", "share/zsh/vendor-completions/_bailey",
        "share/fish/vendor_completions.d/bailey.fish", "share/doc/bailey/copyright"}
    assert output(tmp_path / "usr/bin/bailey", "run", "--allow", "a.test", "echo", "ran") == "ran\n"


@pytest.mark.parametrize("name", [
    "bailey", "baileyd", "bailey-gateway", "bailey-secrets", "bailey-git", "bailey-probe",
    "bailey-unpack", "bailey-vm", "bailey-guest",
    "bailey-node", "bailey-node-hook", "init/bailey-init"])
def test_each_program_is_hardened(name):
    about = output("readelf", "--wide", "--program-headers", "--dynamic", BUILD / name)
    assert re.search(r"Flags: NOW PIE", about) and "GNU_RELRO" in about and "TEXTREL" not in about
    assert re.search(r"GNU_STACK .* RW ", about)
    code = output("objdump", "--disassemble", "--no-show-raw-insn", BUILD / name)
    assert code.count("%fs:0x28") > 20, "it has no stack protector"
    # musl has no fortified functions.
    assert "init" in name or re.search(r"call .*<_+v?s?n?printf_chk", code)
