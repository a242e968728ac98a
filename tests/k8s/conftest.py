import sys
from pathlib import Path

import pytest

E2E = Path(__file__).parents[1] / "e2e"
sys.path += [str(E2E), str(E2E / "network")]


@pytest.fixture(scope="session")
def cluster():
    """It goes with the guest."""
    from cluster import Cluster

    made = Cluster()
    try:
        made.start()
    except BaseException:
        print(made.report())
        raise
    return made


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    from cluster import Cluster

    report = (yield).get_result()
    if report.failed:
        report.sections.append(("the cluster's logs", Cluster().report()))
