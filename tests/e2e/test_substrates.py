"""What is particular to runc and gVisor. The rest of the suite runs on each as it is."""

import json
import re
import struct
from pathlib import Path

import pytest

from harness import REPOSITORY, SYSTEM_PATH, cgroups_of, doctor, processes_matching, table_rows

pytestmark = pytest.mark.once
RUNTIMES = {"runc": "runc", "gvisor": "runsc"}

# For each row of the table, a policy and the key of the rule that the row is about.
RULES = {
    "`files.read`": ({"files": {"read": "."}}, "files.read"),
    "`files.write`": ({"files": {"write": "."}}, "files.write"),
    "`files.readonly`": ({"files": {"readonly": "./a"}}, "files.readonly"),
    "`files.deny`": ({"files": {"deny": "**/a"}}, "files.deny"),
    "`files.deny` in /proc": ({"files": {"deny": "/proc/cpuinfo"}}, "files.deny"),
    "`files.read` of a device": ({"files": {"read": "/dev/zero"}}, "files.read"),
    "`exec.allow`": ({"exec": {"allow": "."}}, "exec.allow"),
    "`exec.deny`": ({"exec": {"deny": "false"}}, "exec.deny"),
    "`exec.system: false`": ({"exec": {"system": False}}, "exec.system"),
    "`net.allow`": ({"net": {"allow": "192.0.2.1"}}, "net.allow"),
    "`net.deny`": ({"net": {"deny": "a.test"}}, "net.deny"),
    "`secrets`": ({"secrets": {"KEY": {"from": "env:KEY", "to": "a.test"}}}, "secrets"),
    "`secrets` from a file in a grant": (
        {"files": {"read": "."}, "secrets": {"KEY": {"from": "file:./key", "to": "a.test"}}},
        "secrets"),
    "`limits.memory`": ({"limits": {"memory": "1G"}}, "limits.memory"),
    "`limits.cpus`, with a timeout": ({"limits": {"cpus": 1, "timeout": "1s"}}, "limits.cpus"),
    "`limits.cpus` alone": ({"limits": {"cpus": 1}}, "limits.cpus"),
    "`limits.pids`": ({"limits": {"pids": 9}}, "limits.pids"),
    "`limits.disk`": ({"limits": {"disk": "1M"}}, "limits.disk"),
    "`limits.timeout`": ({"limits": {"timeout": "1s"}}, "limits.timeout"),
    "`limits.upload`": ({"limits": {"upload": "1M"}}, "limits.upload"),
}


def reported(caller, substrate, policy, key):
    done = caller.verb("policy", "check", "--json", "--substrate", substrate,
                       caller.policy(**policy))
    if done.returncode == 125 and "unsupported here" in done.stderr:
        return "unsupported"
    (status,) = [rule["status"] for rule in json.loads(done.stdout)["rules"]
                 if rule["key"] == key and not rule["baseline"]]
    return status


@pytest.mark.parametrize("substrate", ["native", *RUNTIMES, "microvm"])
def test_the_table_says_what_the_code_reports(caller, substrate):
    if substrate in ("gvisor", "microvm"):
        column = (3 if substrate == "gvisor" else 5) + bool(caller.uid)
    else:
        column = 2 if caller.uid else 0 if caller.lsm else 1
    written = {name: re.findall(r"\w+", cells[column])[-(substrate == "runc")]
               for name, *cells in table_rows("What holds where")}
    assert {name: reported(caller, substrate, *rule) for name, rule in RULES.items()} == written


def test_the_high_level_has_gvisors_kernel_and_tight_limits(caller):
    code = 'print(open("/proc/version").read())'
    done, receipt = caller.receipt("--level", "high", "--", "python3", "-c", code)
    assert done.stdout.endswith(" Sun Jan 10 15:06:54 PST 2016\n\n"), done.stderr
    assert caller.run("cat", "/proc/version").stdout == Path("/proc/version").read_text()
    rules = {rule["key"]: rule for rule in receipt["rules"]}
    assert [rules[f"limits.{key}"]["value"] for key in ("memory", "cpus", "timeout")] == \
        ["512M", "0.5", "30s"]


@pytest.mark.parametrize("substrate", RUNTIMES)
def test_doctor_tries_each_runtime_and_names_its_version(caller, substrate):
    feature = doctor(caller.bailey, caller.uid)["features"][substrate]
    first = caller.host(RUNTIMES[substrate], "--version").stdout.splitlines()[0]
    assert feature["available"] and first.endswith(f" version {feature['version']}")
    assert f"version {feature['version']}: " in feature["detail"]


# It stands in for a runsc of some version, and tells what it was given.
TELLS = """#!/bin/sh
[ "$1" = --version ] && exec echo runsc version {version}
case "$*" in *--directfs=false*) echo no-directfs; esac
[ -e /bundle/root/etc/ld.so.preload -o -e /.bailey/shim.so ] && echo preload
[ -e /proc/sys/net/core/somaxconn ] || echo covered
[ -e /helpers/newuidmap ] && echo newuidmap
"${{0%/*}}/gvisor-bin/sidecar" && cat {prefix}/lib/library; exit 3
"""


@pytest.mark.host
@pytest.mark.parametrize("version, expected", [
    ("0.0~20221219.0", "preload covered newuidmap"),
    ("release-20230522.0", "no-directfs preload covered newuidmap"),
    ("0.0~20240729.0", "no-directfs covered newuidmap"),
    ("release-20260323.0-12-g20230101", "no-directfs newuidmap"),
    ("release-20260330.0", "no-directfs"), ("VERSION_MISSING", "no-directfs")])
def test_each_runsc_gets_only_its_work_arounds_and_what_is_installed_with_it(root, version,
                                                                             expected):
    prefix = root.home / "prefix"
    root.file(prefix / "bin/runsc", TELLS.format(version=version, prefix=prefix), 0o755)
    root.file(prefix / "bin/gvisor-bin/sidecar", "#!/bin/sh\necho sidecar\n", 0o755)
    root.file(prefix / "lib/library", "library\n")
    done = root.run("--substrate", "gvisor", "true", env={"PATH": f"{prefix}/bin:{SYSTEM_PATH}"})
    assert done.stderr.endswith(f"ended with status 3: {expected} sidecar library\n")


@pytest.mark.host
def test_a_runtime_that_is_upgraded_is_asked_for_its_version_again(user):
    path = {"PATH": f"{user.top}/tools:{SYSTEM_PATH}"}
    for version in ("0.0~20221219.0", "0.0~20240729.0"):
        user.file("../tools/runsc", TELLS.format(version=version, prefix=""), 0o755)
        done = user.run("--substrate", "gvisor", "true", env=path)
        assert ("preload" in done.stderr) == ("2022" in version)


def assert_refused_and_clean(caller, done, receipt, cause):
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr
    assert cause in receipt["error"] and receipt["teardown"]["clean"]
    state = Path(f"/tmp/bailey-{caller.uid}" if caller.uid else "/run/bailey")
    sandbox = receipt["sandbox"]
    assert cgroups_of(sandbox) + list(state.glob(f"*/{sandbox}")) == []
    assert processes_matching(sandbox) == []


@pytest.mark.parametrize("substrate, program", RUNTIMES.items())
def test_a_missing_runtime_is_named(root, substrate, program):
    script = f'mount --bind /dev/null $(command -v {program}) && exec "$@"'
    done = root.host("unshare", "--mount", "sh", "-c", script, "-", root.bailey, "run", "--report",
                     "../report", "--substrate", substrate, "echo", "ran")
    receipt = json.loads((root.top / "report").read_text())
    assert_refused_and_clean(root, done, receipt, f"{program} is not installed")


@pytest.mark.host
@pytest.mark.parametrize("substrate, program", RUNTIMES.items())
@pytest.mark.parametrize("script, cause", [
    ("echo no such platform >&2; exit 3", "ended with status 3: no such platform"),
    ("sh -c 'sleep 999; :' \"$@\" & kill -SEGV $$", "was killed by signal 11"),
    ("exit 0", "the init did not start"),
])
def test_a_runtime_that_dies_while_starting(caller, substrate, program, script, cause):
    folder = caller.file(f"../tools/{program}", f"#!/bin/sh\n{script}\n", 0o755).parent
    done, receipt = caller.receipt("--substrate", substrate, "echo", "ran",
                                   env={"PATH": f"{folder}:{SYSTEM_PATH}"})
    assert_refused_and_clean(caller, done, receipt, cause)


def test_gvisors_own_processes_see_no_host_file_and_set_no_setuid_bit(caller):
    script = f"""#!/bin/sh
        cd /bundle/root{caller.project}; touch made; chmod 750 made && echo changed
        chmod 4750 made || cat {caller.file("../outside")}; exit 1"""
    folder = caller.file("../tools/runsc", script, 0o755).parent
    done = caller.run("--substrate", "gvisor", "--write", ".", "true",
                      env={"PATH": f"{folder}:{SYSTEM_PATH}"})
    assert re.search("changed chmod.*not permitted cat.*No such file", done.stderr), done.stderr
    assert (caller.project / "made").stat().st_mode & 0o7777 == 0o750


def test_a_runtime_that_a_task_could_have_written_is_passed_over(caller):
    folder = caller.file("bin/runc", "#!/bin/sh\nexit 3\n", 0o755).parent
    runs = [caller.run("--substrate", "runc", flag, ".", "true",
                       env={"PATH": f"{folder}:{SYSTEM_PATH}"}) for flag in ("--write", "--read")]
    assert [done.returncode for done in runs] == [0, 125]
    assert caller.run("--substrate", "runc", "--write", caller.folder("lib"), "true",
                      env={"PATH": f"{folder}:{SYSTEM_PATH}"}).returncode == 0


def test_under_gvisor_the_tc_program_refuses_and_reports(root):
    with root.probe("--substrate", "gvisor") as box:
        assert box("tcp", "192.0.2.1", 80) == box("tcp", "2001:db8::1", 80) == "ECONNREFUSED"
    assert box.denials == [("connect", "192.0.2.1:80", "default-deny"),
                           ("connect", "[2001:db8::1]:80", "default-deny")]


@pytest.mark.host
def test_under_gvisor_many_masks_hold_and_too_many_grants_are_refused(caller):
    hidden = [caller.file(f"{number}/.env") for number in range(250)]
    with caller.probe("--substrate", "gvisor", "--write", ".", "--deny", "**/.env") as box:
        assert {box("read", path) for path in hidden} == {"EACCES"}
        assert (box("unlink", hidden[0]), box("create", "0/twin")) == ("EBUSY", "ok")
        box("truncate", hidden[0])
    assert hidden[0].read_text() == "content\n"
    done = caller.shell("echo ran", "--substrate", "gvisor", "--exec", "*/.env")
    assert (done.returncode, done.stdout) == (125, "") and "at most 200" in done.stderr


PLOT = """
import matplotlib.pyplot, numpy, sys
rows = numpy.loadtxt("sales.csv", delimiter=",")
matplotlib.pyplot.figure(figsize=(3, 2), dpi=100).gca().plot(*rows.T)
matplotlib.pyplot.savefig("plot.png")
print(rows[:, 1].sum(), sys.prefix, open("/proc/version").read().split()[2])
try:
    open(sys.prefix + "/planted", "w")
except OSError as error:
    print(error.strerror)
"""


@pytest.mark.host
@pytest.mark.extra
def test_the_code_interpreter_recipe(caller):
    section = (REPOSITORY / "docs/substrates.md").read_text().split("# A code interpreter")[1]
    caller.file("job/plot.py", PLOT)
    caller.file("job/sales.csv", "1,10\n2,30\n3,20\n")
    done = caller.host("sh", "-ec", re.search(r"```sh\n(.*?)```", section, re.S)[1],
                       env={"PATH": f"{caller.programs}:{SYSTEM_PATH}"})
    assert done.stdout.splitlines() == [
        f"60.0 {caller.project}/env 4.4.0", "Read-only file system"], done.stderr
    plot = (caller.project / "results/plot.png").read_bytes()
    assert plot.startswith(b"\x89PNG") and struct.unpack(">II", plot[16:24]) == (300, 200)
