"""What a program learns of its machine, user and locale, and its own folders."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import follow

pytestmark = pytest.mark.lsm

PROGRAMS = {
    "php": ["php", "-m"],
    "man": ["sh", "-c", "man -w ls && man ls | cksum"],
    "chromium": ["chromium", "--version"],
}


def run_with_etc(caller, source, target, *arguments):
    """Grants /etc, in which `source` has taken the place of `target`."""
    return subprocess.run(
        ["unshare", "-m", "sh", "-c", f'mount --bind "$0" {target} && exec "$@"', source,
         "setpriv", f"--reuid={caller.uid}", f"--regid={caller.uid}", "--clear-groups",
         caller.bailey, "run", "--read", "/etc", *arguments],
        cwd="/", env=caller.environment, capture_output=True, text=True)


@pytest.mark.extra
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_package_finds_its_settings(caller, name):
    outside = caller.host(*PROGRAMS[name])
    assert outside.returncode == 0, outside.stderr
    for flags in ([], ["--read", "/etc"]):
        inside = caller.run(*flags, "--", *PROGRAMS[name])
        assert (inside.returncode, inside.stdout) == (0, outside.stdout), inside.stderr


@pytest.mark.host
@pytest.mark.extra
def test_chromium_renders_a_page(caller):
    done = caller.run("chromium", "--headless", "--no-sandbox", "--dump-dom",
                      "data:text/html,<body><script>document.write(6 * 7)</script>")
    assert "</script>42" in done.stdout, done.stderr


@pytest.mark.differs("/proc")
@pytest.mark.differs("Processors")
def test_the_cpus_are_described_and_nothing_else_of_sys(caller):
    done = caller.shell("lscpu -p=CPU,CORE; ls /sys /sys/devices/system")
    assert done.stdout.split() == [*caller.host("lscpu", "-p=CPU,CORE").stdout.split(),
                                   "/sys:", "devices", "/sys/devices/system:", "cpu"]


def test_what_would_identify_the_host_is_made_up(caller):
    done = caller.shell("cat /etc/hostname /etc/machine-id; ls /etc/pip.conf /etc/npmrc /etc/ssh")
    name, machine = done.stdout.split()
    assert (name, len(bytes.fromhex(machine))) == ("sandbox", 16)
    assert machine not in caller.host("cat", "/etc/machine-id").stdout


def test_the_locale_and_the_users_name_come_in_and_no_other_variable(caller):
    given = {"LC_ALL": "C", "TZ": "JST-9", "LC_TOKEN": "private", "USER": "anyone",
             "OTHER_HOME": str(caller.home)}
    done = caller.shell("echo $LC_ALL $(date +%Z) $USER $(id -un) $LC_TOKEN $OTHER_HOME", env=given)
    assert done.stdout.split() == ["C", "JST", *["anyone" if caller.uid else "sandbox"] * 2]


@pytest.mark.host
def test_ssh_and_the_users_name_work_where_etc_is_granted(caller, tmp_path):
    """Root owns the file that ssh includes, and the host has no account for the sandbox's user."""
    (tmp_path / "10.conf").write_text("Port 2222\n")
    tmp_path.chmod(0o755)
    script = "ssh -TG host | grep '^port'; id -un; getent hosts sandbox; head -c5 /etc/passwd"
    done = run_with_etc(caller, tmp_path, "/etc/ssh/ssh_config.d", "sh", "-c", script)
    assert done.stdout.split() == ["port", "2222", "sandbox", "127.0.0.1", "localhost", "sandbox",
                                   "root:"], done.stderr


@pytest.mark.host
@pytest.mark.parametrize("rules, gone", [
    (["*.a.test"], ["One.A.test", "two.a.test"]), (["*.a.test", "192.0.2.1"], []), ([], [])])
def test_a_listed_name_is_not_found_in_the_hosts_file_of_a_granted_etc(caller, rules, gone):
    text = ("127.0.0.1 localhost own.a.test\r\n\n# x.a.test\n"
            "192.0.2.1\tOne.A.test b.test # y.a.test\n192.0.2.3\n  2001:db8::1 two.a.test")
    done = run_with_etc(caller, caller.file("hosts", text), "/etc/hosts",
                        *(f"--allow={rule}" for rule in rules), "sed", "/sandbox/d", "/etc/hosts")
    assert done.stdout.split() == [word for word in text.split() if word not in gone], done.stderr


def test_a_file_of_etc_that_is_granted_by_name_is_the_hosts_own(caller):
    done = caller.run("--read", "/etc/passwd", "cat", "/etc/passwd")
    assert done.stdout == Path("/etc/passwd").read_text()


@pytest.mark.once
def test_a_small_setting_is_copied_and_can_still_be_denied(caller):
    script = "cat /etc/protocols; grep -c ' /etc/protocols ' /proc/mounts"
    assert caller.shell(script).stdout == Path("/etc/protocols").read_text() + "0\n"
    assert caller.run("--deny", "/etc/protocols", "cat", "/etc/protocols").returncode == 1


def test_var_tmp_is_private_and_runs_nothing(caller):
    name = f"/var/tmp/{caller.top.name}"
    done = caller.shell(f"ls -A /var/tmp; cp /bin/true {name}; echo $?; {name}; echo $?")
    assert (done.stdout.split(), os.path.exists(name)) == (["0", "126"], False)


@pytest.mark.parametrize("granted, beside, status", [
    (".cache/pip", ".cache/go-build", 0), (".local/share/tool", ".local/state/other", 0),
    (".config/tool/profile", ".config/other", 0), (".config/tool/profile", ".config/tool/new", 1),
    ("src/tool", "src/other", 1)])
def test_a_grant_in_an_xdg_folder_leaves_the_others_writable(caller, granted, beside, status):
    done = caller.shell(f"touch ~/{granted}/kept && mkdir -p ~/{beside}",
                        "--write", caller.folder(caller.home / granted))
    assert done.returncode == status, done.stderr
    assert (caller.home / granted / "kept").exists() and not (caller.home / beside).exists()


def test_a_file_that_cannot_be_saved_by_a_rename_gets_a_remedy(caller):
    path = caller.file("../home/.config/tool/settings.json", "old\n")
    os.utime(path, (1, 1))
    assert caller.shell(f"echo old >{path}", "--write", path).stderr == ""
    script = f"sed -i s/old/new/ {path} 2>/dev/null; true"
    done = caller.shell(script, "--write", path)
    assert path.read_text() == "old\n"
    done = caller.shell(script, "--write", path, *follow(done.stderr))
    assert (path.read_text(), done.stderr) == ("new\n", "")


def test_a_missing_grant_that_is_named_like_a_file_gets_a_remedy(caller):
    path = caller.home / "my tool.json"
    assert caller.shell("true", "--write", "~/results", "--write", "~/conf.d").stderr == ""
    refused = caller.shell(f"echo saved >'{path}'", "--write", path)
    assert refused.returncode != 0 and not path.exists()
    caller.host("sh", "-c", refused.stderr.split("first run: ")[1].splitlines()[0])
    caller.shell(f"echo saved >'{path}'", "--write", path)
    assert path.read_text() == "saved\n"
