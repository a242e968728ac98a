"""Runs bailey for the tests, as root or as an ordinary user."""

import contextlib
import errno
import functools
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from abi import ARM64

REPOSITORY = Path(__file__).resolve().parents[2]
GUEST = os.environ.get("BAILEY_GUEST")
SUBSTRATE = os.environ.get("BAILEY_TEST_SUBSTRATE", "native")
GVISOR, MICROVM = SUBSTRATE == "gvisor", SUBSTRATE == "microvm"
SANITIZED = bool(os.environ.get("BAILEY_TEST_SANITIZED"))
WHOLE = bool(os.environ.get("WHOLE"))
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
if RUNTIMES := os.environ.get("BAILEY_TEST_RUNTIMES"):
    SYSTEM_PATH = f"{RUNTIMES}:{SYSTEM_PATH}"
ORDINARY_UID = 61234
# A baileyd that this machine runs would give the ordinary user another enforcer.
UNBOUND = {"BAILEY_BIND_SOCKET": "off"}
KERNELS = {series: f"/usr/local/lib/bailey-tests/linux-{series}/vmlinuz"  # see install-deps
           for series in ("6.1", "6.12")}
PATIENCE = 180  # seconds; it bounds a hang, and says nothing about speed

# Stands in for bailey, so that no test has to know which substrate it is on.
ON_SUBSTRATE = """#!/bin/sh
case "$1 $2" in
run*) shift; exec {0} run --substrate {1} "$@" ;;
"policy check") shift 2; exec {0} policy check --substrate {1} "$@" ;;
*) exec {0} "$@" ;;
esac
"""


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def assert_sane(errors):
    """A helper's report may come with no other sign."""
    assert not re.search(r"AddressSanitizer|\.[ch]:\d+:\d+: runtime error", str(errors)), errors


def without_emulation(errors):
    """A suite that runs on the microVM gets this warning from every command."""
    warning = r"bailey: partial: .*: the machine is emulated.*\n"
    if not MICROVM or not errors:
        return errors
    return re.sub(warning, "", errors) if isinstance(errors, str) else re.sub(
        warning.encode(), b"", errors)


def follow(text):
    """The flags that bailey's first remedy in `text` says to add, as a shell would read them."""
    return shlex.split(re.search(r"add (--.*)", text)[1])


def read_events(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def processes_matching(word):
    """The processes that have `word` among their arguments."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if word.encode() in (entry / "cmdline").read_bytes().split(b"\0"):
                found.append(int(entry.name))
    return found


def descendants(pid):
    """The host's processes below this one. Under gVisor they are gVisor's own."""
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, path.read_text().split()):
                found += [child, *descendants(child)]
    return found


def status_of(pid):
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    return {}


def is_alive(pid):
    return not status_of(pid).get("State", "Z").startswith("Z")


def owner_of(pid):
    return min(map(int, status_of(pid).get("Uid", "-1").split()))


def table_rows(heading):
    """The cells of the table below a heading of docs/substrates.md, without the table's head."""
    section = (REPOSITORY / "docs/substrates.md").read_text().split(f"# {heading}\n")[1]
    lines = [line for line in section.split("\n#")[0].splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def differs(row):
    """Whether that row of the table applies to this substrate, kernel and architecture."""
    where = {name: where for name, where, _ in table_rows("Other differences")}[row]
    substrates, _, before = where.lower().partition(" before linux ")
    kernel = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]]
    return (SUBSTRATE in substrates or ARM64 and "arm64" in substrates) and (
        not before or kernel < list(map(int, before.split("."))))


READ_ONLY = errno.EACCES if differs("Read-only paths") else errno.EROFS


def cgroups_of(sandbox):
    """Where this sandbox has cgroups: on v2 under bailey's own, on v1 under the caller's."""
    root = Path("/sys/fs/cgroup")
    parents = [root / "bailey", root / "unified/bailey"]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        parents.append(root / controllers / path.lstrip("/"))
    return [path for parent in parents if (path := parent / f"bailey-{sandbox}").exists()]


class Probe:
    """A running probe program. Calling it makes one system call and gives "ok" or the errno."""

    def __init__(self, process, audit, report):
        self.process, self.audit, self.report_path = process, audit, report
        self.stderr = None

    def __call__(self, *words):
        self.process.stdin.write("\t".join(map(str, words)) + "\n")
        self.process.stdin.flush()
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return answer.strip()

    @property
    def events(self):
        return read_events(self.audit)

    @property
    def denials(self):
        return [(event["operation"], event["target"], event["rule"])
                for event in self.events if event["verdict"] == "deny"]

    @property
    def report(self):
        return json.loads(self.report_path.read_text())


class Caller:
    """A user with a home folder and a project folder, who runs bailey from the project."""

    def __init__(self, programs, top, uid):
        self.programs, self.top, self.uid = programs, top, uid
        self.bailey = programs / "bailey"
        self.home, self.project = top / "home", top / "project"
        self.environment = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "LANG": "C.UTF-8",
                            "TERM": "xterm", **UNBOUND}
        self.numbers = itertools.count()
        if MICROVM:
            self.use_microvms()
        self.project.mkdir()
        self.home.mkdir(mode=0o700)
        for folder in (top, self.home, self.project):
            os.chown(folder, uid, uid)

    def use_microvms(self):
        """Each test has a new home, and would otherwise boot a guest for itself."""
        self.environment["BAILEY_KERNEL"] = KERNELS[os.environ.get("BAILEY_TEST_KERNEL", "6.12")]
        if self.uid:
            (cache := self.programs / "cache").mkdir(exist_ok=True)
            os.chown(cache, self.uid, self.uid)
            self.environment["XDG_CACHE_HOME"] = str(cache)

    def folder(self, name):
        path = self.project / name
        for part in reversed([path, *path.parents]):
            if not part.exists():
                part.mkdir()
                os.chown(part, self.uid, self.uid)
        return Path(os.path.normpath(path))

    def file(self, name, content="content\n", mode=0o644):
        path = self.folder(Path(name).parent) / Path(name).name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.chown(path, self.uid, self.uid)
        path.chmod(mode)
        return path

    def program(self, name):
        return self.file(name, Path("/bin/true").read_bytes(), 0o755)

    def link(self, name, target):
        path = self.folder(Path(name).parent) / Path(name).name
        path.symlink_to(target)
        os.lchown(path, self.uid, self.uid)
        return path

    def policy(self, **keys):
        return self.file(f"../policy-{next(self.numbers)}.yaml", json.dumps({"version": 1, **keys}))

    def options(self, env=None, **others):
        identity = {"user": self.uid, "group": self.uid, "extra_groups": []} if self.uid else {}
        return {"cwd": self.project, "env": self.environment | (env or {}), "text": True,
                "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **identity, **others}

    def host(self, *command, timeout=PATIENCE, **options):
        """Runs a command as this user, outside any sandbox."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(list(map(str, command)), timeout=timeout, **self.options(**options))
        assert_sane(done.stderr)
        done.stderr = without_emulation(done.stderr)
        return done

    def verb(self, *words, **options):
        return self.host(self.bailey, *words, **options)

    def run(self, *words, **options):
        return self.verb("run", *words, **options)

    def shell(self, script, *flags, **options):
        return self.run(*flags, "--", "sh", "-c", script, **options)

    def receipt(self, *words, **options):
        path = self.top / f"report-{next(self.numbers)}.json"
        done = self.run("--report", path, *words, **options)
        return done, json.loads(path.read_text())

    @contextlib.contextmanager
    def start(self, *command, **options):
        options.setdefault("stdin", subprocess.PIPE)
        with subprocess.Popen(list(map(str, command)), **self.options(**options)) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def probe(self, *flags, launcher=None, **options):
        """A sandbox in which the probe program waits for calls. It has started when this yields."""
        number, program = next(self.numbers), self.programs / "probe"
        audit, report = self.top / f"audit-{number}.jsonl", self.top / f"report-{number}.json"
        with self.start(*(launcher or [self.bailey, "run"]), "--audit", audit, "--report", report,
                        "--exec", program, *flags, "--", program, **options) as process:
            probe = Probe(process, audit, report)
            assert probe("read", "/dev/null") == "ok"
            yield probe
            _, probe.stderr = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0, probe.stderr
            assert_sane(probe.stderr)
            probe.stderr = without_emulation(probe.stderr)

    def bound(self, programs, *flags):
        """Like probe(), but with only the kernel programs for "files" or "net" in force."""
        return self.probe(*flags, launcher=[self.programs / "bound", programs])

    def why(self, *words):
        done = self.verb("policy", "why", "--json", *words)
        assert done.returncode in (0, 1), done.stderr
        answer = json.loads(done.stdout)
        assert done.returncode == (answer["verdict"] == "deny")
        return answer

    def has(self, feature):
        return doctor(self.bailey, self.uid)["features"][feature]["available"]

    @property
    def lsm(self):
        return MICROVM or self.has("bpf-lsm") and not GVISOR

    @property
    def host_lsm(self):
        """Whether its rules count as enforced, which a guest's do not."""
        return self.lsm and not MICROVM

    def either(self, lsm, mounts):
        """What is expected with BPF-LSM, and with mounts and Landlock."""
        return lsm if self.lsm else mounts


@functools.cache
def doctor(bailey, uid):
    done = subprocess.run([bailey, "doctor", "--json"], capture_output=True, user=uid, group=uid,
                          extra_groups=[], cwd="/", env={"PATH": SYSTEM_PATH, **UNBOUND})
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def install_programs(folder, sanitized=SANITIZED):
    """Copies them to where every user can run them, which the checkout need not be."""
    folder.chmod(0o755)
    build = REPOSITORY / "build"
    for program in [build / "bailey", *build.glob("bailey[d-]*"),
                    build / "tests/probe", build / "tests/bound"]:
        shutil.copy(program, folder)
    for program in build.glob("sanitized/bin/*") if sanitized else []:
        shutil.copy(program, folder)
    if SUBSTRATE != "native":
        (folder / "bailey").rename(folder / "bailey-itself")
        (folder / "bailey").write_text(ON_SUBSTRATE.format('"$0-itself"', SUBSTRATE))
        (folder / "bailey").chmod(0o755)
