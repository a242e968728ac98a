import tempfile
from pathlib import Path

import pytest

import services
from box import Box
from office import Office
from world import Seen, World


@pytest.fixture(scope="session")
def world():
    with tempfile.TemporaryDirectory(prefix="bailey-world-") as folder:
        world = World(Path(folder))
        try:
            world.start_mocks()
            services.start_nginx(world)
            yield world
        finally:
            world.close()


@pytest.fixture(scope="session")
def office():
    """A module makes this its `world`."""
    with tempfile.TemporaryDirectory(prefix="bailey-office-") as folder:
        office = Office(Path(folder))
        try:
            office.start_servers()
            yield office
        finally:
            office.close()


@pytest.fixture
def box(world, caller):
    return Box(world, caller)


@pytest.fixture
def seen(world):
    return Seen(world)


@pytest.fixture(scope="session")
def ssh_folder(world):
    return services.start_sshd(world)


@pytest.fixture(scope="session")
def proxy_log(world):
    return services.start_proxy(world)
