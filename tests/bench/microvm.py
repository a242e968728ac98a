"""The microVM beside bare QEMU, on this host; and its memory under KVM, in the test guest."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / name) for name in ("e2e", "e2e/network")]

from agent import agent  # noqa: E402
from figures import Target, columns, report, rounds, take_turns  # noqa: E402
from harness import KERNELS, descendants  # noqa: E402
from microvms import boot_under_nested_kvm, private_kib  # noqa: E402
from stage import BUILD, ROOT, Stage  # noqa: E402

KERNEL = Path(KERNELS["6.12"]).resolve()
MEMORY = "2240M"  # what bailey gives a guest with no limit on memory
IDLE_SECONDS = 60

INIT = """#!/bin/busybox sh
/bin/busybox mount -t devtmpfs dev /dev
/bin/busybox insmod /virtio_mmio.ko
until command exec 3<>/dev/vport0p1; do /bin/busybox usleep 1000; done
while read -r command <&3; do $command; echo >&3; done
"""
FILES = """
import os, time
for _ in range(5):
    start = time.monotonic()
    for _ in range(1000):
        os.stat("large")
    middle = time.monotonic()
    with open("large", "rb", buffering=0) as file:
        while file.read(1 << 20):
            pass
    print(0, (middle - start) * 1000, (time.monotonic() - middle) * 1000)
"""


class Bare:
    """The same machine and kernel, with busybox in place of all that is bailey's."""

    def __init__(self, folder: Path, emulated: bool) -> None:
        self.folder, self.emulated = folder, emulated
        tree = folder / "tree"
        for name in ("bin", "dev"):
            (tree / name).mkdir(parents=True)
        shutil.copy("/bin/busybox", tree / "bin")
        (tree / "bin/true").symlink_to("busybox")
        (module,) = KERNEL.parents[1].glob("lib/modules/*/kernel/drivers/virtio/virtio_mmio.ko*")
        (tree / "virtio_mmio.ko").write_bytes(subprocess.check_output(["xz", "-dcf", module]))
        (tree / "init").write_text(INIT)
        (tree / "init").chmod(0o755)
        subprocess.run("find . | cpio --quiet -o -H newc >../initramfs", shell=True, cwd=tree,
                       check=True)

    def run(self, restores: bool) -> float:
        """Milliseconds from QEMU's start to its exit, with /bin/true run in between."""
        (port, ports), (control, controls) = socket.socketpair(), socket.socketpair()
        accel = ("tcg,thread=single,tb-size=64 -cpu max,la57=off,svm=off,erms=off,smap=off,pku=off"
                 if self.emulated else "kvm -cpu host")
        share = "off" if restores else "on"
        words = f"""qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none
            -machine microvm,memory-backend=ram,pit=off,pic=off,rtc=off -accel {accel} -m {MEMORY}
            -object memory-backend-file,id=ram,size={MEMORY},mem-path=memory,share={share}
            -serial null
            -chardev socket,id=control,fd={controls.fileno()} -mon control,mode=control
            -chardev socket,id=port,fd={ports.fileno()} -device virtio-serial-device,max_ports=2
            -device virtserialport,chardev=port,nr=1""".split()
        words += ["-incoming", "defer"] if restores else [
            "-kernel", str(KERNEL), "-initrd", "initramfs", "-append",
            "quiet panic=-1 no_timer_check cryptomgr.notests" + self.emulated * (
                " mitigations=off norandmaps init_on_alloc=0 hardened_usercopy=off tsc=reliable"
                " randomize_kstack_offset=off tsc_early_khz=2500000")]
        if not restores:
            (self.folder / "memory").unlink(missing_ok=True)
        start = time.monotonic()
        with subprocess.Popen(words, cwd=self.folder,
                              pass_fds=[ports.fileno(), controls.fileno()]) as qemu:
            ports.close()
            if restores:
                self.migrate(control, "migrate-incoming", "rb")
            # What comes before the guest has opened its port is kept for it.
            port.sendall(b"/bin/true\n")
            assert port.recv(1) == b"\n"
            booted = time.monotonic()
            if not restores:
                self.migrate(control, "migrate", "wb")
                with control.makefile() as answers:
                    while "completed" not in answers.readline():
                        control.sendall(b'{"execute": "query-migrate"}')
            qemu.kill()
        return ((time.monotonic() if restores else booted) - start) * 1000

    def migrate(self, control: socket.socket, command: str, mode: str) -> None:
        steps: dict[str, object] = {
            "qmp_capabilities": {},
            "migrate-set-capabilities": {
                "capabilities": [{"capability": "x-ignore-shared", "state": True}]},
            "getfd": {"fdname": "state"}, command: {"uri": "fd:state"}}
        text = "".join(json.dumps({"execute": name, "arguments": arguments})
                       for name, arguments in steps.items())
        with open(self.folder / "state", mode) as state:
            socket.send_fds(control, [text.encode()], [state.fileno()])


def measure(stage: Stage) -> None:
    stage.env["BAILEY_KERNEL"] = str(KERNEL)
    doctor = json.loads(stage.call(stage.bailey, "doctor", "--json"))
    emulated = not doctor["features"]["kvm"]["available"]
    how = "emulated" if emulated else "under KVM"
    bare = Bare(stage.folder / "bare", emulated)
    command = (*stage.run("--substrate", "microvm"), "/bin/true")

    def cold() -> float:
        timed = stage.world.call(BUILD / "tests/start_time", "1", *command, ";", env=stage.env,
                                 stderr=subprocess.DEVNULL)
        return columns(timed)[0][0]

    cold()
    boots = [bare.run(restores=False) for _ in range(3)]
    ours, restores = take_turns(rounds(20), cold, lambda: bare.run(restores=True))
    report(f"microVM, {how}: cold start", "ms", ours, "a bare boot", boots, Target(0.1))
    report(f"microVM, {how}: cold start", "ms", ours, "a bare restore", restores, Target(2))
    with agent(stage, "--warm", "microvm", "--pool-idle", "1h"):
        _, warm, colds = columns(stage.world.call(
            BUILD / "tests/claim_time", str(rounds(20)), stage.bailey, "microvm", env=stage.env,
            stderr=subprocess.DEVNULL))
    report(f"microVM, {how}: warm claim to exit", "ms", warm, "its cold start", colds, Target(0.2))
    (bare.folder / "large").write_bytes(os.urandom(100 << 20))
    inside, native = (
        stage.world.call(*stage.run("--substrate", name, "--read", "."), "python3", "-c", FILES,
                         env=stage.env, cwd=bare.folder, stderr=subprocess.DEVNULL)
        for name in ("microvm", "native"))
    for column, work, unit in (1, "stat in a grant", "us"), (2, "reading 100 MiB", "ms"):
        report(f"microVM, {how}: {work}", unit, columns(inside, column)[0], "native",
               columns(native, column)[0])
    subprocess.run([ROOT / "tests/vm/run", "--memory", "4096", "--", sys.executable,
                    "tests/bench/microvm.py"], stdin=subprocess.DEVNULL, cwd=ROOT, check=True)


def idle_under_kvm() -> None:
    """There are two, so that what they share does not count as either's own."""
    subprocess.run(["modprobe", "kvm_amd"], check=True)
    os.environ["BAILEY_KERNEL"] = str(KERNEL)
    for size, flags in ("critical", ["--level", "critical", "--timeout", "1h"]), (
            "default", ["--substrate", "microvm"]):
        words, runs = [str(BUILD / "bailey"), "run", *flags, "sh", "-c"], []
        boot_under_nested_kvm(
            lambda: subprocess.run([*words, "true"], capture_output=True, text=True))
        for _ in range(2):
            runs.append(subprocess.Popen([*words, "echo; read x"],
                                         stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert runs[-1].stdout and runs[-1].stdout.readline()
        time.sleep(IDLE_SECONDS)
        used = [sum(map(private_kib, [run.pid, *descendants(run.pid)])) / 1024 for run in runs]
        for run in runs:
            run.communicate(b"\n")
        report(f"microVM, nested KVM: idle, {size} size", "MiB", used, "32 MiB", [32], Target(1))


if __name__ == "__main__":
    idle_under_kvm()
