"""The cgroup programs. Frames go to the egress program by BPF_PROG_TEST_RUN: none is sent."""

import ipaddress
import random
import socket
import struct

import pytest

PASS, DROP = "ok", "EHOSTUNREACH"
TCP, UDP, ICMP = 6, 17, 1
METADATA_4 = ["169.254.169.254", "169.254.169.252", "169.254.170.2", "169.254.170.23",
              "169.254.42.42", "169.254.0.23", "168.63.129.16", "100.100.100.200", "192.0.0.192"]
METADATA_6 = ["fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "fd00:42::42", "fd00:a9fe:a9fe::1",
              "fd00:c1::a9fe:a9fe", "fe80::a9fe:a9fe"]
EVERYTHING = ["0.0.0.0/0", "::/0", "udp://0.0.0.0/0", "udp://::/0"]


def frame(address, port=80, protocol=TCP, options=b"", fragment=0):
    to = ipaddress.ip_address(address)
    payload = struct.pack("!HH16x", 40000, port)
    if to.version == 4:
        header = struct.pack("!BxH2xHBB2x4x4s", 0x45 + len(options) // 4, 40 + len(options),
                             fragment, 64, protocol, to.packed) + options
    else:
        header = struct.pack("!B3xHBB16x16s", 0x60, len(payload), protocol, 64, to.packed)
    return (bytes(12) + (b"\x08\x00" if to.version == 4 else b"\x86\xdd") + header + payload).hex()


def wrapped(address):
    digits = ipaddress.ip_address(address).packed.hex()
    return [f"64:ff9b::{address}", f"64:ff9b:1::{address}", f"::{address}", f"::ffff:0:{address}",
            f"2002:{digits[:4]}:{digits[4:]}::1"]


def test_the_default_is_deny_and_loopback_is_the_sandboxs_own(root):
    with root.bound("net") as box:
        for address in ("192.0.2.1", "10.0.0.1", "2001:db8::1"):
            assert [box("frame", frame(address, 53, kind)) for kind in (TCP, UDP)] == [DROP, DROP]
        for address in ("127.0.0.1", "127.8.9.1", "::1"):
            assert box("frame", frame(address)) == PASS
    assert ("packet", "udp://[2001:db8::1]:53", "default-deny") in box.denials


def test_networks_ports_and_protocols(root):
    policy = root.policy(net={
        "allow": ["192.0.2.0/24:5432", "198.51.100.7", "udp://[2001:db8::7]:123",
                  "[2001:db8:1::]/48:443", "169.254.0.0/16", "169.254.1.1"],
        "deny": ["192.0.2.128/25", "198.51.100.7:22"]})
    cases = [
        ("192.0.2.1", 5432, TCP, PASS), ("192.0.2.1", 5433, TCP, DROP),
        ("192.0.2.1", 5432, UDP, DROP), ("192.0.3.1", 5432, TCP, DROP),
        ("192.0.2.127", 5432, TCP, PASS), ("192.0.2.128", 5432, TCP, DROP),
        ("198.51.100.7", 23, TCP, PASS), ("198.51.100.7", 22, TCP, DROP),
        ("198.51.100.7", 0, ICMP, DROP), ("::ffff:198.51.100.7", 23, TCP, DROP),
        ("2001:db8::7", 123, UDP, PASS), ("2001:db8::7", 123, TCP, DROP),
        ("2001:db8:1:ffff::1", 443, TCP, PASS), ("2001:db8:2::1", 443, TCP, DROP),
        ("169.254.1.1", 80, TCP, PASS), ("169.254.1.2", 80, TCP, DROP),
    ]
    with root.bound("net", "-p", policy) as box:
        for *packet, verdict in cases:
            assert box("frame", frame(*packet)) == verdict, packet


def test_headers_that_hide_the_destination_are_dropped(root):
    with root.bound("net", "-p", root.policy(net={"allow": EVERYTHING})) as box:
        assert box("frame", frame("192.0.2.1")) == box("frame", frame("2001:db8::1")) == PASS
        assert box("frame", frame("192.0.2.1", options=b"\x83\x07\x04\xc0\x00\x02\x02\x00")) == DROP
        assert box("frame", frame("192.0.2.1", fragment=100)) == DROP
        assert box("frame", frame("2001:db8::1", protocol=43)) == DROP
        assert box("frame", frame("192.0.2.1")[:2 * (14 + 21)]) == DROP


def test_no_policy_opens_a_metadata_address(root):
    addresses = METADATA_4 + METADATA_6 + [form for one in METADATA_4 for form in wrapped(one)]
    with root.bound("net", "-p", root.policy(net={"allow": EVERYTHING})) as box:
        for address in addresses:
            assert [box("frame", frame(address, 80, kind)) for kind in (TCP, UDP)] == [DROP, DROP]
        for address in ["168.63.129.17", "fd00:ec2::255", *wrapped("192.0.2.1")]:
            assert box("frame", frame(address)) == PASS, address
    assert [rule for _, _, rule in box.denials] == ["metadata"] * 2 * len(addresses)


def test_why_agrees_with_the_egress_program(root):
    rng = random.Random(1)

    def address():
        return ipaddress.ip_address(rng.choice([f"192.0.2.{rng.randrange(256)}",
                                                f"2001:db8::{rng.randrange(256):x}"]))

    def rule():
        one = address()
        network = ipaddress.ip_network((one, one.max_prefixlen - rng.randrange(8)), strict=False)
        return rng.choice(["", "tcp://", "udp://"]) + str(network) + rng.choice(["", ":80", ":443"])

    policy = root.policy(net={"allow": [rule() for _ in range(60)],
                              "deny": [rule() for _ in range(8)]})
    verdicts = []
    with root.bound("net", "-p", policy) as box:
        for _ in range(50):
            to, port, kind = address(), rng.choice([80, 443, 22]), rng.choice([TCP, UDP])
            target = f"{'udp' if kind == UDP else 'tcp'}://[{to}]:{port}"
            verdicts.append(root.why("-p", policy, "connect", target)["verdict"])
            expected = PASS if verdicts[-1] == "allow" else DROP
            assert box("frame", frame(to, port, kind)) == expected, target
    assert set(verdicts) == {"allow", "deny"}


def test_connect_and_sendmsg_are_refused_at_once(root):
    """The namespace has no interface, so what the programs allow fails for want of a route."""
    policy = root.policy(net={"allow": ["192.0.2.1:80", "[2001:db8::1]:80", "udp://192.0.2.1:80",
                                        "udp://[2001:db8::1]:80"]})
    with root.bound("net", "-p", policy) as box:
        for call in ("tcp", "udp"):
            for address in ("192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1"):
                assert box(call, address, 81) == "EPERM"
                assert box(call, address, 80) in ("ENETUNREACH", "EADDRNOTAVAIL")


@pytest.mark.differs("Refused addresses")
def test_a_sandbox_has_no_way_out_and_not_the_hosts_loopback(caller):
    with socket.create_server(("127.0.0.1", 0)) as server, caller.probe() as box:
        refusal = "EPERM" if caller.has("cgroup-bpf") else "ENETUNREACH"
        assert (box("tcp", "192.0.2.1", 80), box("udp", "192.0.2.1", 123)) == (refusal, refusal)
        assert box("tcp", *server.getsockname()) == "ECONNREFUSED"
        socket.create_connection(server.getsockname()).close()
    if caller.has("cgroup-bpf"):
        assert box.denials == [("connect", "192.0.2.1:80", "default-deny"),
                               ("send", "udp://192.0.2.1:123", "default-deny")]
        assert "add --allow 192.0.2.1:80" in box.stderr


@pytest.mark.guest
def test_the_connect_hooks_block_metadata(root):
    with root.bound("net", "-p", root.policy(net={"allow": EVERYTHING})) as box:
        for address in ("169.254.169.254", "::ffff:169.254.169.254", "fd00:ec2::254"):
            assert (box("tcp", address, 80), box("udp", address, 80)) == ("EPERM", "EPERM")
        assert box("tcp", "168.63.129.17", 80) == "ENETUNREACH"
