"""Download Debian's kernels and cache them in a form that boots quickly."""

import fcntl
import lzma
import platform
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

import apt
from architectures import AMD64, Architecture
from host import GuestError, cache, output, warn

# Each has the suite of Debian, if it is not the host's, and the metapackage less its architecture.
SERIES: dict[str, tuple[str | None, str]] = {
    "6.1": ("bookworm", "linux-image"), "6.12": ("trixie", "linux-image"),
    "newest": ("unstable", "linux-image")}
if platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm":
    SERIES |= {"6.1": (None, "linux-image"), "6.12": (None, "linux-image-6.12")}

# The guest has none of this hardware, and it is most of the package.
UNUSED_MODULES = ("sound", "drivers/gpu", "drivers/infiniband", "drivers/media",
                  "drivers/net/ethernet", "drivers/net/wireless", "drivers/staging")


@dataclass(frozen=True)
class Kernel:
    """A cached kernel. Its folder is laid out as `modprobe --dirname` expects."""

    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def release(self) -> str:
        return self.folder.name


def find(series: str, architecture: Architecture) -> Kernel:
    """Return the series' cached kernel, asking apt only if there is none, since apt is slow."""
    link = cache() / f"{series}-{architecture.name}"
    return Kernel(link.resolve()) if link.is_dir() else prepare(series, architecture)


def prepare(series: str, architecture: Architecture) -> Kernel:
    """Cache the series' newest kernel. Older ones stay, as a guest may be using them."""
    name = f"{series}-{architecture.name}"
    with open(cache() / f"{name}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The lock makes a fixed name safe, and a fixed name lets us clear up after a SIGKILL.
        partial = cache() / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            source = apt.Apt(partial, architecture.name, SERIES[series][0])
            release = _newest_release(source, series, architecture)
            if not (cache() / release).is_dir():
                _download(source, release, architecture).rename(cache() / release)
            (partial / "link").symlink_to(release)
            (partial / "link").replace(cache() / name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Kernel(cache() / release)


def _newest_release(source: apt.Apt, series: str, architecture: Architecture) -> str:
    suite, stem = SERIES[series]
    metapackage = f"{stem}-{architecture.name}"
    start = "linux-image-" if suite else f"linux-image-{series}."
    for package in source.dependencies(metapackage):
        if package.startswith(start):
            return package.removeprefix("linux-image-")
    raise GuestError(f"{metapackage} does not lead to Linux {series}")


def _download(source: apt.Apt, release: str, architecture: Architecture) -> Path:
    warn(f"downloading Linux {release}")
    # After Debian 13, the image and the modules are in packages that this one depends on.
    package = f"linux-image-{release}"
    parts = [name for name in source.dependencies(package) if name.endswith(release)]
    tree = source.folder / "tree"
    for archive in source.download([package, *parts]):
        apt.unpack(archive, tree)
    (packed,) = [*tree.glob("boot/vmlinuz-*"), *tree.glob("usr/lib/modules/*/vmlinuz")]
    image = packed.read_bytes()
    packed.unlink()
    Kernel(tree).image.write_bytes(_decompress(image) if architecture is AMD64 else image)
    for name in UNUSED_MODULES:
        shutil.rmtree(tree / "lib/modules" / release / "kernel" / name, ignore_errors=True)
    output("depmod", "--basedir", tree, release)
    return tree


def _decompress(bzimage: bytes) -> bytes:
    """Return the ELF kernel inside a bzImage, which would take seconds to unpack emulated.

    The offsets are those of the x86 boot protocol's setup header.
    """
    setup_sectors = bzimage[0x1F1]
    offset, length = struct.unpack_from("<II", bzimage, 0x248)
    start = (setup_sectors + 1) * 512 + offset
    # The last four bytes hold the unpacked size and are no part of the stream.
    payload = bzimage[start:start + length - 4]
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.decompress(payload)
    if payload.startswith(b"\x28\xb5\x2f\xfd"):
        return output("zstd", "--decompress", "--stdout", stdin=payload)
    raise GuestError("the kernel image is compressed with neither xz nor zstd")
