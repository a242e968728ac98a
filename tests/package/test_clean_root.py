"""Installs bailey on a clean Debian, in both ways, and follows the quick start with no checkout."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/e2e"))

from manual import follow_quick_start  # noqa: E402

# A chroot may make no user namespace. Root gets the host's cgroups, and a bpffs of its own.
ENTER = """
mount --bind "$1" "$1"; cd "$1"
mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys
mount -t tmpfs -o mode=755 run run; mount -t bpf -o mode=700 bpf sys/fs/bpf
pivot_root . mnt; umount --lazy /mnt; cd /; shift
exec env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin LANG=C.UTF-8 "$@"
"""
FROM_A_CLONE = """
git clone -q file:///srv/bailey.git /tmp/bailey; cd /tmp/bailey
scripts/install-deps build; make -s -j"$(nproc)" WERROR=1; make -s install
cp Makefile /srv; cp -r mk /srv; cd /; rm -rf /tmp/bailey /srv/bailey.git
"""


@pytest.fixture
def root():
    folder = Path(tempfile.mkdtemp(prefix="bailey-clean-", dir="/var/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def bootstrap(root, release, *options):
    subprocess.run(["unshare", "--mount", "mmdebstrap", "--quiet", "--variant=apt", *options,
                    "--customize-hook=chroot $1 useradd --create-home --uid 61234 person", release,
                    root], check=True, env={"PATH": "/usr/sbin:/usr/bin", "HOME": "/root"})


def inside(root, *command):
    return subprocess.check_output(["unshare", "--mount", "--net", "sh", "-ec", ENTER, "-", root,
                                    *command], text=True, stdin=subprocess.DEVNULL)


def follow_as_root_and_as_a_user(root):
    assert "yes cgroup-bpf" in inside(root, "bailey", "doctor"), "the kernel refuses this build"
    for user in ("root", "person"):
        follow_quick_start(lambda script: inside(root, "su", "-", user, "-c", script))


def test_the_package(root):
    subprocess.run(["make", "--silent", "deb"], cwd=ROOT, check=True)
    package = max(ROOT.glob("build/bailey_*.deb"), key=lambda path: path.stat().st_mtime)
    release = subprocess.check_output(". /etc/os-release; echo $VERSION_CODENAME", shell=True,
                                      text=True).strip()
    bootstrap(root, release, "--include=mount,python3,git,ca-certificates",
              f"--customize-hook=copy-in {package} /srv",
              f"--customize-hook=chroot $1 apt-get install -qq /srv/{package.name}")
    follow_as_root_and_as_a_user(root)
    assert "pass" in inside(root, "su", "-", "person", "-c", "bailey verify")
    inside(root, "dpkg", "--purge", "bailey")
    assert list(root.glob("usr/**/bailey*")) == []


def test_make_install_from_a_clone_on_debian_13(root):
    """It is the last commit that is cloned."""
    bootstrap(root, "trixie", "--include=login,mount,passwd,git,ca-certificates,apparmor",
              f"--customize-hook=git clone -q --bare {ROOT} $1/srv/bailey.git",
              f"--customize-hook=chroot $1 sh -ec '{FROM_A_CLONE}'")
    follow_as_root_and_as_a_user(root)
    inside(root, "apparmor_parser", "--skip-kernel-load", "--skip-cache", "--quiet",
           "/usr/local/share/bailey/apparmor")
    inside(root, "make", "--silent", "-C", "/srv", "uninstall")
    assert list(root.glob("usr/local/**/*bailey*")) == []
