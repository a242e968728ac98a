"""Download Debian's kernels and cache them in a form that boots quickly."""

import fcntl
import lzma
import os
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from host import GuestError, output, warn

METAPACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}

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


def find(series: str) -> Kernel:
    """Return the series' cached kernel, asking apt only if there is none, since apt is slow."""
    link = _cache() / series
    return Kernel(link.resolve()) if link.is_dir() else prepare(series)


def prepare(series: str) -> Kernel:
    """Cache the series' newest kernel. Older ones stay, as a guest may be using them."""
    cache = _cache()
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / f"{series}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        release = _newest_release(series)
        # The lock makes a fixed name safe, and a fixed name lets us clear up after a SIGKILL.
        partial = cache / f"{series}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            if not (cache / release).is_dir():
                _download(release, partial).rename(cache / release)
            (partial / "link").symlink_to(release)
            (partial / "link").replace(cache / series)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Kernel(cache / release)


def _cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base).absolute() / "bailey" / "vm"


def _newest_release(series: str) -> str:
    metapackage = METAPACKAGES[series]
    advice = "this needs Debian 12's package lists (apt-get update)"
    try:
        depends = output("apt-cache", "depends", metapackage).decode()
    except GuestError as error:
        raise GuestError(f"cannot resolve {metapackage}: {advice}\n{error}") from error
    match = re.search(rf"Depends: linux-image-({re.escape(series)}\.\S+)", depends)
    if match is None:
        raise GuestError(f"{metapackage} does not lead to Linux {series}: {advice}")
    return match[1]


def _download(release: str, scratch: Path) -> Path:
    warn(f"downloading Linux {release}")
    output("apt-get", "download", f"linux-image-{release}", cwd=scratch)
    tree = scratch / "tree"
    output("dpkg-deb", "--extract", next(scratch.glob("*.deb")), tree)
    compressed = tree / "boot" / f"vmlinuz-{release}"
    Kernel(tree).image.write_bytes(_decompress(compressed.read_bytes()))
    compressed.unlink()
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
