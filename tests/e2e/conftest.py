import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import GUEST, ORDINARY_UID, Caller, install_programs


def pytest_configure(config):
    config.addinivalue_line("markers", "guest: needs BPF-LSM, or changes the whole machine")
    config.addinivalue_line("markers", "host: needs tools that the guest lacks, or no kernel")
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests run bailey as root and as a user, so they need root")


def pytest_collection_modifyitems(config, items):
    """Every test runs somewhere, so one that belongs elsewhere is not counted as skipped."""
    elsewhere = [item for item in items if item.get_closest_marker("host" if GUEST else "guest")]
    config.hook.pytest_deselected(items=elsewhere)
    items[:] = [item for item in items if item not in elsewhere]


@pytest.fixture(scope="session")
def programs():
    with tempfile.TemporaryDirectory(prefix="bailey-programs-", dir="/var/tmp") as folder:
        install_programs(Path(folder))
        yield Path(folder)


def make_caller(programs, uid):
    top = Path(tempfile.mkdtemp(prefix="bailey-test-"))
    top.chmod(0o755)
    yield Caller(programs, top, uid)
    # Some trees are too deep for Python to remove.
    subprocess.run(["rm", "-rf", top], check=True)


@pytest.fixture
def root(programs):
    yield from make_caller(programs, 0)


@pytest.fixture
def user(programs):
    yield from make_caller(programs, ORDINARY_UID)


@pytest.fixture(params=["root", "user"])
def caller(request):
    """In the guest root has BPF-LSM and the user has Landlock, so a test meets both enforcers."""
    return request.getfixturevalue(request.param)
