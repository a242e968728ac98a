import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import sampling
from abi import ARM64
from harness import GUEST, ORDINARY_UID, SUBSTRATE, Caller, differs, install_programs
from repositories import set_up_user, start_again
from stores import Lender, roots_cache_restored

collect_ignore = [] if ARM64 else ["test_arm32.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "guest: needs BPF-LSM, or changes the whole machine")
    config.addinivalue_line("markers", "host: needs tools that the guest lacks, or no kernel")
    config.addinivalue_line("markers", "differs(row): not for where docs/substrates.md says so")
    config.addinivalue_line("markers", "once: it chooses its own substrate, or has none")
    config.addinivalue_line("markers", "extra: slow, or needs what `make test` does not install")
    config.addinivalue_line("markers", "lsm: `make test` runs it under BPF-LSM too")
    config.addinivalue_line("markers", "abi: `make test-arm64` runs it, even if marked host")
    config.addinivalue_line("markers", "microvm: it boots guests, and has a suite of its own")
    config.addinivalue_line("markers", "core: among the few that no sample leaves out")
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests run bailey as root and as a user, so they need root")
    # A shell starts a background job with these ignored, and every child would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def belongs_elsewhere(item):
    # There is no arm64 host, so its guest stands in for one.
    anywhere = GUEST and ARM64 and item.get_closest_marker("abi")
    return (item.get_closest_marker("host" if GUEST else "guest") and not anywhere) or (
        item.get_closest_marker("once") and SUBSTRATE != "native"
    ) or any(differs(*mark.args) for mark in item.iter_markers("differs"))


def pytest_collection_modifyitems(config, items):
    """Every test runs somewhere, so one that belongs elsewhere is not counted as skipped."""
    elsewhere = [item for item in items if belongs_elsewhere(item) or sampling.leaves_out(item)]
    config.hook.pytest_deselected(items=elsewhere)
    items[:] = [item for item in items if item not in elsewhere]


@pytest.fixture(scope="session")
def programs():
    with tempfile.TemporaryDirectory(prefix="bailey-programs-", dir="/var/tmp") as folder:
        install_programs(Path(folder))
        yield Path(folder)


@pytest.fixture(scope="session")
def builds():
    """Allocations can be failed only in the sanitized programs."""
    with tempfile.TemporaryDirectory(prefix="bailey-programs-", dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        for kind in ("calls", "allocations"):
            Path(name, kind).mkdir()
            install_programs(Path(name, kind), sanitized=kind == "allocations")
        yield Path(name)


def make_caller(programs, uid, kind=Caller):
    top = Path(tempfile.mkdtemp(prefix="bailey-test-"))
    top.chmod(0o755)
    yield kind(programs, top, uid)
    # Some trees are too deep for Python to remove.
    subprocess.run(["rm", "-rf", top], check=True)


@pytest.fixture
def root(programs):
    yield from make_caller(programs, 0)


@pytest.fixture
def user(programs):
    yield from make_caller(programs, ORDINARY_UID)


@pytest.fixture
def lender(programs):
    yield from make_caller(programs, ORDINARY_UID, Lender)


@pytest.fixture(autouse=True)
def kernel_for_guests(request):
    if request.node.get_closest_marker("microvm"):
        for name in {"root", "user", "caller"} & set(request.fixturenames):
            request.getfixturevalue(name).use_microvms()


@pytest.fixture
def stores(root):
    """Root's images and snapshots are left as they were."""
    root.environment["XDG_STATE_HOME"] = str(root.home / ".local/state")
    with roots_cache_restored():
        yield


@pytest.fixture(params=["root", "user"])
def caller(request):
    """In the guest root has BPF-LSM and the user has Landlock, so a test meets both enforcers."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def owner(caller):
    """A caller whose project is a repository with one commit."""
    set_up_user(caller)
    start_again(caller)
    return caller
