import os
import sys
import time
from pathlib import Path

import pytest

E2E = Path(__file__).parents[1] / "e2e"
sys.path += [str(E2E), str(E2E / "network")]
pytest.register_assert_rewrite("rollout")
SECONDS_FOR_THE_REST = 14 * 60  # one optional test and all that follow it, on a slow machine


def pytest_configure(config):
    config.addinivalue_line("markers", "whole: takes minutes under emulation, so it needs WHOLE=1")
    config.addinivalue_line("markers", "current: only for the route of that name")
    config.addinivalue_line("markers", "optional: left out if the run would go past END_BY")


def pytest_collection_modifyitems(config, items):
    wanted = {"whole": os.environ.get("WHOLE"),
              "current": os.environ.get("BAILEY_TEST_ROUTE") == "current"}
    unwanted = [item for item in items
                if not all(wanted.get(marker.name, True) for marker in item.iter_markers())]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = [item for item in items if item not in unwanted]


def pytest_runtest_protocol(item):
    end_by = float(os.environ.get("END_BY") or "inf")
    if item.get_closest_marker("optional") and time.time() + SECONDS_FOR_THE_REST > end_by:
        print(f"\n{item.name} is left out, as time is up", flush=True)
        return True
    return None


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


@pytest.fixture(scope="session")
def world(cluster):
    from rollout import roll_out

    return roll_out(cluster)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    from cluster import Cluster

    report = (yield).get_result()
    if report.failed and "cluster" in item.fixturenames:
        report.sections.append(("the cluster's logs", Cluster().report()))


def pytest_runtest_logreport(report):
    """A run takes most of an hour, so a failure is shown at once."""
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
