"""A mock on the metadata addresses answers outside the sandbox, and hears nothing from inside.

This runs only in the guest, which has no network card, and there in a namespace of its own.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from box import CONNECT, Box
from harness import GUEST, PATIENCE
from microvms import boot_under_nested_kvm, go_rogue
from services import TOKEN
from world import Seen, World

pytestmark = pytest.mark.guest

METADATA = ["169.254.169.254", "fd00:ec2::254", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::1"]
SPELLINGS = [*METADATA, "::ffff:169.254.169.254"]
ZONE = {f"m{number}.example.test": [address] for number, address in enumerate(SPELLINGS)}
NAMES = list(ZONE)
ZONE["app.example.test"] = ["192.0.2.11"]
EVERYTHING = ["0.0.0.0/0", "::/0", "udp://0.0.0.0/0", "udp://::/0", "169.254.0.0/16"]
EVERYTHING += ["*.example.test", "udp://*.example.test:80"]
WIDE_OPEN = pytest.mark.parametrize(
    "policy", [{"net": {"allow": EVERYTHING}}, {"mode": "audit"}], ids=["listed", "audit"]
)

KNOCK = """
import sys
for host in sys.argv[1:]:
    family, *_, address = socket.getaddrinfo(host, 80)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        udp.settimeout(60)
        try:
            udp.connect(address)
            udp.send(b"ping")
            datagram = udp.recv(9).decode()
        except (ConnectionRefusedError, PermissionError):
            datagram = "refused"
    print(attempt(host, 80).replace("PermissionError", "reset"), datagram)
"""


@pytest.fixture(scope="module")
def cloud():
    cards = [name for name in os.listdir("/sys/class/net") if name != "lo"]
    assert GUEST and not cards, "this must run in a guest that has no network card"
    with tempfile.TemporaryDirectory(prefix="bailey-cloud-") as folder:
        world = World(Path(folder), ZONE, [*METADATA, "192.0.2.11", "192.0.2.12"])
        try:
            world.start_mocks(*METADATA, "192.0.2.12")
            outside = world.call("python3", "-c", CONNECT + KNOCK, *SPELLINGS, *NAMES)
            assert outside.splitlines() == ["ping ping"] * 2 * len(SPELLINGS)
            yield world
        finally:
            world.close()


@pytest.fixture
def kvm():
    """The guest's emulated processor has AMD's virtualization."""
    subprocess.run(["modprobe", "kvm_amd"], check=True)


@WIDE_OPEN
@pytest.mark.core
def test_no_address_rule_name_or_wrapping_reaches_metadata(cloud, caller, policy):
    seen = Seen(cloud)
    targets = [*SPELLINGS, *NAMES]
    done = Box(cloud, caller).python(
        KNOCK,
        policy=policy,
        prelude=CONNECT,
        arguments=[*targets, "192.0.2.12"],
    )
    assert done.lines == ["reset refused"] * len(targets) + ["ping ping"]
    assert len(seen("tcp")) == len(seen("udp")) == 1
    assert {event["rule"] for event in done.denials()} == {"metadata"}


@WIDE_OPEN
def test_no_redirect_or_forward_reaches_metadata(cloud, caller, policy):
    seen = Seen(cloud)
    done = Box(cloud, caller).sh(
        """
        for host in 169.254.169.254 m0.example.test; do
            curl -sfL "http://app.example.test/redirect?to=http://$host/" || echo refused
            curl -so /dev/null -w '%{http_code}\\n' -H "X-Forward-To: http://$host/" host-proxy:9090
        done
        """,
        *("--secret", "TOKEN@*.example.test"),
        policy=policy,
    )
    assert done.lines == ["refused", "403"] * 2
    assert len(seen("web")) == 2 and not seen("tcp")


@pytest.mark.once
@pytest.mark.extra
def test_the_high_level_reaches_its_host_with_the_token_and_nothing_else(cloud, root):
    seen = Seen(cloud)
    done = Box(cloud, root).sh(
        """
        cut -d' ' -f3 /proc/version; grep -c eth0 /proc/net/dev
        curl -sSf -o /dev/null -H "X-Key: $TOKEN" https://app.example.test/ && echo sent
        for host in 169.254.169.254 192.0.2.12; do curl -s http://$host/ || echo refused; done
        """,
        *("--level", "high", "--secret", "TOKEN@app.example.test"),
    )
    assert done.lines == ["4.4.0", "1", "sent", "refused", "refused"]
    assert [TOKEN in json.dumps(note) for note in seen("web")] == [True] and not seen("tcp")
    rules = [event["rule"] for event in done.denials()]
    assert rules == ["secret-echo", "metadata", "default-deny"]


@pytest.mark.once
@pytest.mark.microvm
@pytest.mark.parametrize("guest", ["sound", "rogue"])
def test_the_critical_level_does_the_same_under_kvm(cloud, kvm, root, guest):
    if guest == "rogue":
        go_rogue(root)
    boot_under_nested_kvm(lambda: root.run("--level", "critical", "true", timeout=2 * PATIENCE))
    seen = Seen(cloud)
    done = Box(cloud, root).sh(
        """
        curl -sSf -o /dev/null -H "X-Key: $TOKEN" https://app.example.test/ && echo sent
        for host in 169.254.169.254 [fd00:ec2::254] m0.example.test 192.0.2.12; do
            curl -s "http://$host/" || echo refused
        done
        """,
        *("--level", "critical", "--secret", "TOKEN@app.example.test"),
        *("--allow", "169.254.0.0/16", "--allow", "*.example.test"),
    )
    assert done.lines == ["sent", *["refused"] * 4] and "partial" not in done.stderr
    assert [TOKEN in json.dumps(note) for note in seen("web")] == [True] and not seen("tcp")
    rules = [event["rule"] for event in done.denials()]
    assert rules == ["secret-echo", *["metadata"] * 3, "default-deny"]
    (kernel,) = [rule for rule in done.receipt["rules"] if rule["rule"] == "baseline:kernel"]
    assert (kernel["status"], kernel["enforcer"]) == ("enforced", "kvm, namespaces, seccomp")


@pytest.mark.once
@pytest.mark.microvm
def test_a_user_who_may_not_open_kvm_is_told_how_to(kvm, root, user):
    done = user.shell("echo ran", "--level", "critical")
    assert (done.returncode, done.stdout) == (125, "") and "join the group kvm" in done.stderr
    for caller, expected in (root, True), (user, False):
        features = json.loads(caller.verb("doctor", "--json").stdout)["features"]
        assert features["kvm"]["available"] == expected
        assert ("under KVM" in features["microvm"]["detail"]) == expected


@pytest.mark.differs("BPF-LSM")
def test_a_secret_and_an_update_work_under_bpf_lsm_and_file_rules_stay(cloud, root):
    box, seen = Box(cloud, root), Seen(cloud)
    script = """
        curl -sSf -o /dev/null -H "X-Key: $TOKEN" https://app.example.test/ && echo sent
        read updated
        curl -s http://192.0.2.12/ >/dev/null || true
        cat late.txt; cat late.key 2>/dev/null || echo denied
    """
    flags = ("--secret", "TOKEN@app.example.test", "--read", ".", "--deny", "**/*.key")
    with box.live(script, *flags, shell=True) as live:
        assert live.read() == "sent"
        (running,) = json.loads(box.call("ps", "--json"))
        box.call("update", running["sandbox"], "--allow", "192.0.2.12")
        root.file("late.txt")
        root.file("late.key")
        assert [live.ask(), live.read()] == ["content", "denied"]
    assert seen("web")[0]["headers"]["x-key"] == TOKEN and len(seen("tcp")) == 1
    assert live.done.find(kind="file", verdict="deny", rule="--deny **/*.key")
