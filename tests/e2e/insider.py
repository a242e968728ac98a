"""Like probe.c, for what takes many calls: serving, raw frames and detached mounts."""

import ctypes
import errno
import mmap
import os
import socket
import struct
import sys

SOL_PACKET, PACKET_QDISC_BYPASS = 263, 20
AF_XDP, SOL_XDP, XDP_COPY = 44, 283, 2
XDP_MMAP_OFFSETS, XDP_TX_RING, XDP_UMEM_REG, XDP_FILL_RING, XDP_COMPLETION_RING = 1, 3, 4, 5, 6
XDP_TX_OFFSET = 0x80000000
SYS_OPEN_TREE, AT_FDCWD, OPEN_TREE_CLONE = 428, -100, 1
CLONE_NEWUSER, CLONE_NEWNS = 0x10000000, 0x20000
libc = ctypes.CDLL(None, use_errno=True)
kept = {}


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def read(path):
    os.close(os.open(path, os.O_RDONLY))


def listen(address):
    kept["tcp"] = socket.create_server((address, 8000), family=family(address))
    kept["udp"] = socket.socket(family(address), socket.SOCK_DGRAM)
    kept["udp"].bind((address, 8000))


def answer():
    with kept["tcp"].accept()[0] as caller:
        caller.sendall(b"answer")
    kept["udp"].sendto(b"answer", kept["udp"].recvfrom(10)[1])


def upload(address, port, size):
    with socket.create_connection((address, port)) as stream:
        stream.sendall(bytes(int(size)))


def send_from_server(address, port):
    kept["udp"].sendto(b"unasked", (address, int(port)))


def forge_caller(address, port):
    """Sends a datagram to its own server, in the name of another host."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as forger:
        forger.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        forger.bind((address, int(port)))
        forger.sendto(b"forged", ("127.0.0.1", 8000))


def raw(address):
    socket.socket(family(address), socket.SOCK_RAW, socket.IPPROTO_UDP).sendto(
        struct.pack("!HHHH", 9, 9, 8, 0), (address, 0))


def frame(text):
    """A broadcast of a datagram to port 9 of the broadcast address."""
    header = struct.pack("!BxH4xBB", 0x45, 28 + len(text), 64, 17)
    ends = socket.inet_aton("192.0.2.77") + b"\xff" * 4
    checksum = 0xffff - int.from_bytes(header + ends, "big") % 0xffff
    return (b"\xff" * 6 + b"\2\0\0\0\0\1\x08\0" + header + struct.pack("!H", checksum) + ends +
            struct.pack("!HHH2x", 9, 9, 8 + len(text)) + text.encode())


def packet(link, bypass):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.setsockopt(SOL_PACKET, PACKET_QDISC_BYPASS, int(bypass))
        wire.sendto(frame(f"packet {bypass}"), (link, 0x800))


def xdp(link):
    wire, memory, data = socket.socket(AF_XDP, socket.SOCK_RAW), mmap.mmap(-1, 4096), frame("xdp")
    memory.write(data)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    wire.setsockopt(SOL_XDP, XDP_UMEM_REG, struct.pack("QQII", start, 4096, 4096, 0))
    for ring in XDP_FILL_RING, XDP_COMPLETION_RING, XDP_TX_RING:
        wire.setsockopt(SOL_XDP, ring, 1)
    offsets = wire.getsockopt(SOL_XDP, XDP_MMAP_OFFSETS, 128)
    producer, _, entries = struct.unpack_from("3Q", offsets, 32)
    ring = mmap.mmap(wire.fileno(), entries + 16, offset=XDP_TX_OFFSET)
    struct.pack_into("QII", ring, entries, 0, len(data), 0)
    struct.pack_into("I", ring, producer, 1)
    address = struct.pack("HHIII", AF_XDP, XDP_COPY, socket.if_nametoindex(link), 0, 0)
    check(libc.bind(wire.fileno(), address, len(address)))
    wire.send(b"", socket.MSG_DONTWAIT)


def read_detached(folder, name):
    check(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS))
    tree = check(libc.syscall(SYS_OPEN_TREE, AT_FDCWD, folder.encode(), OPEN_TREE_CLONE))
    os.open(name, os.O_RDONLY, dir_fd=tree)


for line in sys.stdin:
    operation, *words = line.rstrip("\n").split("\t")
    try:
        globals()[operation](*words)
        print("ok", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
