import subprocess
import tempfile
from pathlib import Path

import pytest

import makers
import services
from box import Box
from office import Office
from world import Seen, World


class Internet(World):
    def start_servers(self):
        self.start_mocks()
        services.start_nginx(self)


class Cloud(World):
    """The hosts of the models' makers."""

    def __init__(self, folder):
        super().__init__(folder, dict.fromkeys(makers.HOSTS, ["192.0.2.30"]),
                         ["192.0.2.30", "192.0.2.11", "192.0.2.12"])

    def start_servers(self):
        (self.folder / "jobs").mkdir()
        self.start_mocks("192.0.2.12")
        server = self.start("/usr/bin/python3", makers.__file__, self.folder, "192.0.2.30",
                            stdout=subprocess.PIPE)
        assert server.stdout.readline() == b"ready\n"


def serve(kind):
    with tempfile.TemporaryDirectory(prefix="bailey-world-") as folder:
        world = kind(Path(folder))
        try:
            world.start_servers()
            yield world
        finally:
            world.close()


@pytest.fixture(scope="session")
def world():
    yield from serve(Internet)


@pytest.fixture(scope="session")
def office():
    """A module makes this its `world`."""
    yield from serve(Office)


@pytest.fixture(scope="session")
def cloud():
    """A module makes this its `world`."""
    yield from serve(Cloud)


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
