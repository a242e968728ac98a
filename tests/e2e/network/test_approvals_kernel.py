"""--ask under the kernel's programs, beside a mock on the metadata addresses, in the guest."""

import pytest

from box import Box
from test_approvals import SHELL, STATUS, answered, asked
from test_metadata import METADATA, cloud  # noqa: F401
from world import Seen

pytestmark = [pytest.mark.guest, pytest.mark.extra]


def test_metadata_is_not_asked_about_and_its_neighbour_is(cloud, root):  # noqa: F811
    box, seen, policy = Box(cloud, root), Seen(cloud), root.file("p.yaml", "ask: true\n")
    urls = " ".join(f"http://[{each}]/" if ":" in each else f"http://{each}/" for each in METADATA)
    with box.live(SHELL, "--write", ".", "-p", policy, shell=True) as live:
        assert live.ask(f"curl -s {urls}") == "7"
        assert answered(box, live, "curl -s http://m0.example.test/", "run") != "0"
        assert answered(box, live, f"{STATUS} http://192.0.2.11/", "always") == "0 200"
        assert live.ask("echo >>p.yaml || echo kept").endswith(" kept")
    assert [target for _, target in asked(live.done)] == ["m0.example.test:80", "192.0.2.11:80"]
    assert seen("tcp") == [] and {event["rule"] for event in live.done.denials()} == {"metadata"}
    assert policy.read_text() == "ask: true\nnet:\n  allow:\n    - 192.0.2.11:80\n"
