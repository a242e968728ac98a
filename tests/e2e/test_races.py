"""Another sandbox may change a folder while bailey uses it. A test holds bailey at that point."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, wait_until

pytestmark = [pytest.mark.host, pytest.mark.once]


@pytest.mark.parametrize("swapped", [False, True])
def test_a_symlink_put_in_the_way_of_an_output_is_not_followed(caller, swapped):
    logs, victim = caller.folder("logs"), caller.file("../home/audit", "mine\n")
    pause = caller.top / "pause"
    os.mkfifo(pause)
    os.chown(pause, caller.uid, caller.uid)
    with caller.start(caller.bailey, "run", "--report", pause, "--audit", "logs/audit",
                      "echo", "ran") as run:
        wait_until(lambda: Path(f"/proc/{run.pid}/wchan").read_text() == "wait_for_partner")
        if swapped:
            logs.rmdir()
            logs.symlink_to(victim.parent)
        pause.read_text()
        output, errors = run.communicate(timeout=PATIENCE)
    assert victim.read_text() == "mine\n"
    assert (run.returncode, output) == ((125, "") if swapped else (0, "ran\n"))
    assert ("symbolic links" in errors) == swapped


def test_endless_folders_that_cannot_be_idmapped_are_shut_away(root):
    folder = root.folder("plain")
    subprocess.run(["mount", "-t", "ramfs", "-o", "mode=777", "plain", folder], check=True)
    try:
        nest = "import os\nfor _ in range(1000): os.mkdir('d'); os.chdir('d')"
        done, receipt = root.receipt("--write", ".", "python3", "-c", nest, cwd=folder)
        assert done.returncode == 0 and receipt["teardown"]["clean"], done.stderr
        reached = [(folder / ("d/" * depth)).stat() for depth in range(1, 257)]
        assert {each.st_uid for each in reached} == {0}
        assert [each.st_mode & 0o777 for each in reached[-2:]] == [0o755, 0o700]
    finally:
        subprocess.run(["umount", folder], check=True)
