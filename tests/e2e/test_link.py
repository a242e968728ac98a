"""The tc program, on a veth between two namespaces that lead nowhere else."""

import contextlib
import errno
import ipaddress
import socket
import struct

import pytest

from harness import PATIENCE, Probe
from namespaces import Network

NEAR_MAC, FAR_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
OWN = {4: "198.18.0.0", 6: "fd62:6169:6c65::c612:0"}
SERVERS = ["192.0.2.1", "2001:db8::1"]
SYNTHETIC = ["198.18.0.9", "fd62:6169:6c65::c612:9"]
ALLOW = ["192.0.2.1:80", "[2001:db8::1]:80", "udp://192.0.2.1:80", "udp://[2001:db8::1]:80"]
TCP, UDP, SYN, RST, ACK = 6, 17, 0x02, 0x04, 0x10
SOL_PACKET, PACKET_VNET_HDR, ETH_P_ALL = 263, 15, 3


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Link:
    """Servers at the far end answer on ports 80 and 81 of any address."""

    def __init__(self, stack, near, far):
        self.stack, self.near, self.far, self.servers = stack, near, far, {}
        far.ip(f"link add far address {FAR_MAC} mtu 65535 type veth peer name near "
               f"address {NEAR_MAC} mtu 65535 netns {near.path}")
        for network, name in (near, "near"), (far, "far"):
            network.ip(f"link set {name} addrgenmode none arp off multicast off",
                       f"link set {name} up", "link set lo up")
        near.ip(f"address add {OWN[4]}/32 dev near", f"address add {OWN[6]}/128 dev near nodad")
        for version, hop in (4, "198.18.0.1"), (6, "fe80::1"):
            near.ip(f"neighbour replace {hop} lladdr {FAR_MAC} dev near nud permanent",
                    f"route add default via {hop} dev near onlink")
            far.ip(f"neighbour replace {OWN[version]} lladdr {NEAR_MAC} dev far nud permanent",
                   f"route add {OWN[version]} dev far")
        far.ip(*(f"address add {address} dev lo" for address in SERVERS + SYNTHETIC))
        for port in 80, 81:
            for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
                self.servers[kind, port] = self.socket(far, socket.AF_INET6, kind)
                self.servers[kind, port].bind(("::", port))
            self.servers[socket.SOCK_STREAM, port].listen()

    def socket(self, network, *arguments):
        with network.entered():
            made = self.stack.enter_context(socket.socket(*arguments))
        made.settimeout(PATIENCE)
        return made

    def tcp(self, address, port):
        client = self.socket(self.near, family(address))
        return errno.errorcode.get(client.connect_ex((address, port)), "ok")

    def datagram(self, address, port):
        client = self.socket(self.near, family(address), socket.SOCK_DGRAM)
        client.connect((address, port))
        client.send(b"x" * 3000)
        return client

    def wire(self):
        """A packet socket as gVisor has it, with a virtio header in front of each frame."""
        wire = self.socket(self.near, socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        wire.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
        wire.bind(("near", ETH_P_ALL))
        return wire


@pytest.fixture
def link():
    with Network() as near, Network() as far, contextlib.ExitStack() as stack:
        yield Link(stack, near, far)


@contextlib.contextmanager
def guarded(root, link, **keys):
    audit, policy = root.top / "audit.jsonl", root.policy(net={"allow": ALLOW}, **keys)
    with root.start(root.programs / "bound", "link", "--audit", audit, "-p", policy, "--",
                    link.far.path, "far") as process:
        assert process.stdout.readline() == "ok\n", process.stderr.read()
        yield Probe(process, audit, None)
        assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == ("", 0)


def shown(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def checksum(data):
    return 0xffff - int.from_bytes(data, "big") % 0xffff


def frame(address, protocol, payload, kind=None):
    to = ipaddress.ip_address(address)
    ends = ipaddress.ip_address(OWN[to.version]).packed + to.packed
    if to.version == 4:
        header = struct.pack("!BxH4xBB", 0x45, 20 + len(payload), 64, protocol)
        header += struct.pack("!H", checksum(header + ends))
    else:
        header = struct.pack("!B3xHBB", 0x60, len(payload), protocol, 64)
    return (bytes.fromhex((FAR_MAC + NEAR_MAC).replace(":", "")) +
            struct.pack("!H", kind or {4: 0x800, 6: 0x86dd}[to.version]) + header + ends + payload)


def segment(port, flags, source=40000):
    return struct.pack("!HHIIBBH4x", source, port, 1000, 2000, 0x50, flags, 512)


def answer(wire):
    """The protocol and payload of the next frame from the far end, whose checksums must hold."""
    while (data := wire.recv(1 << 17))[10:22].hex() != (NEAR_MAC + FAR_MAC).replace(":", ""):
        pass
    packet = data[24:]
    if packet[0] == 0x45:
        protocol, ends, payload = packet[9], packet[12:20], packet[20:]
        assert checksum(packet[:20]) == 0xffff and packet[2:4] == struct.pack("!H", len(packet))
    else:
        protocol, ends, payload = packet[6], packet[8:40], packet[40:]
        assert packet[4:6] == struct.pack("!H", len(payload))
    assert str(ipaddress.ip_address(ends[len(ends) // 2:])) in OWN.values()
    pseudo = b"" if protocol == 1 else ends + struct.pack("!HH", protocol, len(payload))
    if data[0] & 1:
        assert checksum(pseudo) == checksum(payload[16:18])
    else:
        assert checksum(pseudo + payload) == 0xffff
    return protocol, payload


@pytest.mark.parametrize("address", SERVERS)
def test_a_denial_is_an_error_at_once(root, link, address):
    assert link.tcp(address, 81) == "ok"
    with guarded(root, link) as guard:
        guard("arm")
        assert (link.tcp(address, 80), link.tcp(address, 81)) == ("ok", "ECONNREFUSED")
        with pytest.raises(ConnectionRefusedError):
            link.datagram(address, 81).recv(1)
        link.datagram(address, 80)
        assert len(link.servers[socket.SOCK_DGRAM, 80].recv(4000)) == 3000
    assert [denial for denial in guard.denials if denial[0] != "packet"] == [
        ("connect", shown(address, 81), "default-deny"),
        ("send", "udp://" + shown(address, 81), "default-deny")]


def test_it_follows_the_binding_and_is_closed_without_one(root, link):
    with guarded(root, link) as guard:
        assert link.tcp(SERVERS[0], 80) == "ECONNREFUSED"
        guard("arm")
        client = link.socket(link.near)
        client.connect((SERVERS[0], 80))
        assert link.tcp(SYNTHETIC[0], 80) == "ECONNREFUSED"
        guard("steer")
        guard("clear")
        assert [link.tcp(address, 80) for address in SYNTHETIC] == ["ok", "ok"]
        assert link.tcp(SERVERS[0], 80) == "ECONNREFUSED"
        client.send(bytes(10000))
        with pytest.raises(ConnectionResetError):
            client.recv(1)
        guard("release")
        assert link.tcp(SYNTHETIC[0], 80) == "ECONNREFUSED"
    assert ("packet", "192.0.2.1:80", "default-deny") in guard.denials


@pytest.mark.parametrize("address", SERVERS)
def test_the_answers_are_well_formed(root, link, address):
    ipv4, plain, wire = address == SERVERS[0], bytes(10), link.wire()
    start = 34 if ipv4 else 54
    large = struct.pack("=BBHHHH", 1, 1 if ipv4 else 4, start + 20, 1400, start, 16)
    with guarded(root, link) as guard:
        guard("arm")
        wire.send(plain + frame(address, TCP, segment(81, SYN)))
        protocol, reset = answer(wire)
        assert (protocol, *struct.unpack("!HHIIxB6x", reset)) == (TCP, 81, 40000, 0, 1001,
                                                                  RST | ACK)
        wire.send(large + frame(address, TCP, segment(81, ACK) + bytes(60000)))
        assert struct.unpack("!HHIIxB6x", answer(wire)[1]) == (81, 40000, 2000, 0, RST)
        datagram = frame(address, UDP, struct.pack("!HHH2x", 40000, 81, 8))
        wire.send(plain + datagram)
        protocol, error = answer(wire)
        assert (protocol, *error[:2]) == ((1, 3, 3) if ipv4 else (58, 1, 4))
        assert error[8:] == datagram[14:]


def test_what_deserves_no_answer_gets_none_and_does_not_arrive(root, link):
    wire, tap = link.wire(), link.socket(link.far, socket.AF_PACKET, socket.SOCK_RAW)
    tap.bind(("far", 0x86dd))
    with guarded(root, link) as guard:
        guard("arm")
        for sent in (frame(SERVERS[0], TCP, segment(81, RST)),
                     frame(SERVERS[0], 1, b"\3\3" + bytes(34)),
                     frame("224.0.0.1", UDP, bytes(8)),
                     frame(SERVERS[0], TCP, segment(80, SYN) + bytes(20), kind=0x86dd),
                     frame(SERVERS[1], TCP, segment(80, SYN))[:55],
                     frame("::1", TCP, segment(80, SYN, source=40001))):
            wire.send(bytes(10) + sent)
        assert answer(wire)[1][:4] == struct.pack("!HH", 80, 40001)
        allowed = frame(SERVERS[1], TCP, segment(80, RST))
        wire.send(bytes(10) + allowed)
        assert tap.recv(200) == allowed
    assert ("connect", "[::1]:80", "confinement") in guard.denials


def test_audit_mode_leaves_it_to_the_gateway(root, link):
    with guarded(root, link, mode="audit") as guard:
        guard("steer")
        assert link.tcp(SERVERS[0], 81) == "ok"
    assert guard.denials == []


@pytest.mark.guest
def test_metadata_is_refused_even_in_audit_mode(root, link):
    addresses = ["169.254.169.254", "fd00:ec2::254"]
    link.far.ip(*(f"address add {address} dev lo" for address in addresses))
    assert [link.tcp(address, 80) for address in addresses] == ["ok"] * 2
    with guarded(root, link, mode="audit") as guard:
        guard("steer")
        assert [link.tcp(address, 80) for address in addresses] == ["ECONNREFUSED"] * 2
    assert guard.denials == [("connect", shown(address, 80), "metadata") for address in addresses]


def test_a_missing_link_is_named(root, link):
    done = root.host(root.programs / "bound", "link", "--audit", root.top / "audit", "--",
                     link.far.path, "absent")
    assert done.returncode == 125 and "the link absent: cannot find it" in done.stderr
