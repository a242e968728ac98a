import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pytest

from agents import Agent, generated
from served import Service
from workspaces import open_workspace

sys.path.append(str(Path(__file__).parents[1] / "network"))
# Otherwise gRPC stops its threads at each subprocess.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


@pytest.fixture
def agent(root):
    """Root's agent, which the test starts with the options that it needs."""
    made = Agent(root)
    yield made
    made.close()


@pytest.fixture
def workspace(agent):
    """Opens one, from a kind, a caller, flags and the keys of a policy."""
    with contextlib.ExitStack() as stack:
        yield lambda kind, caller, *flags, **policy: stack.enter_context(
            open_workspace(kind, agent, caller, *flags, **policy))


@pytest.fixture(scope="session")
def api():
    return generated()[0]


@pytest.fixture(scope="session")
def agents_world():
    from world import World

    with tempfile.TemporaryDirectory(prefix="bailey-world-") as folder:
        world = World(Path(folder))
        try:
            world.start_mocks()
            yield world
        finally:
            world.close()


@pytest.fixture
def enclosed(root, agents_world):
    made = Agent(root, agents_world)
    yield made
    made.close()


@pytest.fixture
def service(root, agents_world):
    """The same, for a test that gives it keys and has it serve HTTP."""
    made = Service(root, agents_world)
    yield made
    made.close()
