"""Containers that plain runc, crun, runsc and podman start, with the hook and without."""

import contextlib
import ctypes
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import PATIENCE, REPOSITORY, SYSTEM_PATH, Probe, read_events, wait_until

HOST = {4: "192.0.2.1", 6: "2001:db8::1"}
INSIDE = {4: "192.0.2.2", 6: "2001:db8::2"}
CAPABILITIES = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_SETUID", "CAP_SETGID"]
INSIDER = ["/usr/bin/python3", "-S", "/insider.py"]
numbers = itertools.count()


def make_rootfs(path, programs):
    """The guest's /usr is mounted in it when it runs."""
    for folder in "usr", "etc", "opt", "data", "tmp", "app/conf", "volume":
        (path / folder).mkdir(parents=True)
    for name in "bin", "sbin", "lib", "lib64":
        (path / name).symlink_to(f"usr/{name}")
    for name in "etc/shadow", "etc/motd", "app/conf/.env", "app/conf/main", "data/file":
        (path / name).write_text("content\n")
    (path / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (path / "settings").symlink_to("/app/conf")
    for name in "tool", "curl":
        shutil.copy("/bin/true", path / "opt" / name)
    shutil.copy(programs / "probe", path)
    shutil.copy(REPOSITORY / "tests/e2e/insider.py", path)
    return path


class Container(Probe):
    def __init__(self, process, audit, engine, name):
        super().__init__(process, audit, None)
        self.engine, self.name = engine, name

    @property
    def pid(self):
        done = self.engine.root.host(self.engine.runtime, "state", self.name)
        return json.loads(done.stdout)["pid"]


class Engine:
    def __init__(self, root, runtime="runc", *flags):
        self.root, self.runtime, self.flags = root, runtime, flags
        self.rootfs = make_rootfs(root.top / f"rootfs-{next(numbers)}", root.programs)
        self.volume = root.folder("volume")
        self.audit = None

    def hook(self, *flags, audit=True, **keys):
        self.audit = self.root.top / f"audit-{next(numbers)}.jsonl"
        words = ["bailey", "hook", "-p", self.root.policy(**keys), *flags]
        return {"path": str(self.root.bailey),
                "args": list(map(str, words + (["--audit", self.audit] if audit else [])))}

    def bundle(self, *hooks, command=("/probe",), capabilities=(), network=None, edit=None):
        """`network` is a Network to join, or "host"; by default the container makes its own."""
        held = dict.fromkeys(("bounding", "effective", "permitted"), [*CAPABILITIES, *capabilities])
        namespaces = [{"type": kind} for kind in ("pid", "ipc", "uts", "mount")]
        if network != "host":
            namespaces.append({"type": "network", **({"path": network.path} if network else {})})
        config = {
            "ociVersion": "1.0.2", "root": {"path": str(self.rootfs)},
            "process": {"user": {"uid": 0, "gid": 0}, "args": command, "cwd": "/app",
                        "env": [f"PATH=/opt:{SYSTEM_PATH}"], "capabilities": held},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {"destination": "/dev/pts", "type": "devpts", "source": "devpts",
                 "options": ["newinstance", "ptmxmode=0666"]},
                {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["bind"]},
                {"destination": "/volume", "type": "bind", "source": str(self.volume),
                 "options": ["bind"]}],
            "linux": {"namespaces": namespaces}, "hooks": {"createRuntime": hooks}}
        if edit:
            edit(config)
        return self.root.file(f"../bundle-{next(numbers)}/config.json", json.dumps(config)).parent

    def name(self):
        return f"bailey-test-{os.getpid()}-{next(numbers)}"

    def words(self, bundle):
        return [self.runtime, *self.flags, "run", "--bundle", bundle, self.name()]

    def run(self, bundle, *calls):
        return self.root.host(*self.words(bundle), input="".join(f"{call}\n" for call in calls))

    @contextlib.contextmanager
    def running(self, words, name):
        """Yields once the program inside answers. Afterwards its events are complete."""
        audit, self.audit = self.audit, None
        with self.root.start(*words) as process:
            container = Container(process, audit, self, name)
            try:
                assert container("read", "/dev/null") == "ok"
                yield container
            finally:
                _, container.stderr = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0, container.stderr
        if audit and audit.exists():
            wait_until(lambda: read_events(audit)[-1]["target"] == "teardown")

    def start(self, *hooks, launcher=(), **options):
        words = self.words(self.bundle(*hooks, **options))
        return self.running([*launcher, *words], words[-1])


@contextlib.contextmanager
def wired(network):
    """A veth from the guest to a namespace, given by its path."""
    def ip(*lines, inside=False):
        subprocess.run([*(["nsenter", f"--net={network}"] if inside else []), "ip", "-batch", "-"],
                       input="\n".join(lines), text=True, check=True)

    def configure(link, addresses):
        return [f"link set {link} addrgenmode none", f"link set {link} up",
                f"address add {addresses[4]}/24 dev {link}",
                f"address add {addresses[6]}/64 dev {link} nodad"]

    with open(network):
        ip(f"link add outer type veth peer name eth0 netns {network}", *configure("outer", HOST))
        try:
            ip("link set lo up", *configure("eth0", INSIDE),
               *(f"route add default via {address}" for address in HOST.values()), inside=True)
            yield
        finally:
            ip("link delete outer")


def covering(network):
    """Older releases of runsc take a namespace that shows net.core.rmem_default for the host's
    own, and newer kernels show it in all. This launcher hides it from runsc alone."""
    return ["unshare", "-m", "sh", "-c",
            'nsenter --net="$0" mount -t tmpfs none /proc/sys/net/core && exec "$@"', network.path]


def assert_read_slowly(box, seconds):
    """2,000 denials at once and 200 a second, then a last batch, and what the ring held."""
    assert 0 < len(box.denials) < 2000 + 200 * seconds + 256 + 128 * 1024 // 96


def pinned_set():
    return next(path for top in ("/run/bailey/bpf", "/sys/fs/bpf")
                for path in Path(top).glob("bailey/v*"))


def cgroup_id(container):
    path = Path(f"/proc/{container.pid}/cgroup").read_text().strip().removeprefix("0::")
    return os.stat(f"/sys/fs/cgroup{path}").st_ino


def is_bound(cgroup):
    libbpf = ctypes.CDLL("libbpf.so.1")
    with open(libbpf.bpf_obj_get(bytes(pinned_set() / "bindings"))) as bindings:
        return libbpf.bpf_map_lookup_elem(bindings.fileno(), ctypes.byref(ctypes.c_uint64(cgroup)),
                                          ctypes.create_string_buffer(256)) == 0


@contextlib.contextmanager
def without_lsm(root):
    """Leaves the pins as a kernel that refuses LSM programs would."""
    assert root.verb("doctor").returncode == 0
    for link in pinned_set().glob("lsm_*"):
        link.unlink()
    os.symlink("turned off for a test", pinned_set() / "no_lsm")
    try:
        yield
    finally:
        wait_until(lambda: root.verb("unpin").returncode == 0)
