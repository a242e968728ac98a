"""The network and the keys hold from outside a guest that has been taken over."""

import contextlib
import json
from pathlib import Path

import pytest

from box import CONNECT
from microvms import ON_THE_WIRE, SMALL, go_rogue, parts_of
from services import TOKEN

pytestmark = [pytest.mark.once, pytest.mark.host, pytest.mark.microvm]

TRIES = """
import urllib.request
def datagram(source, target):
    udp = struct.pack("!4H", 9, 7001, 12, 0) + b"ping"
    ip = struct.pack("!BBHIBBH", 0x45, 0, 32, 0, 64, 17, 0) + socket.inet_aton(source)
    ip += socket.inet_aton(target)
    total = sum(struct.unpack("!10H", ip))
    ip = ip[:10] + struct.pack("!H", ~(total % 0xffff) & 0xffff) + ip[12:]
    send(0x100, bytes.fromhex("020000000001 020000000002 0800") + ip + udp, 2)

for source in "198.18.0.0", "192.0.2.10", "127.0.0.1":
    for target in "192.0.2.10", "10.9.0.1", "127.0.0.1":
        datagram(source, target)
datagram("198.18.0.0", "192.0.2.11")
print(attempt("192.0.2.10", 7000), attempt("10.9.0.1", 7000), attempt("192.0.2.11", 7000))
request = urllib.request.Request("https://app.example.test/", None, {"X-Key": os.environ["TOKEN"]})
print(json.load(urllib.request.urlopen(request))["headers"]["x-key"] == os.environ["TOKEN"])
print(os.environ["TOKEN"], flush=True)
input()
"""


def memory_holds(pid, text):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(word, 16) for word in line.split()[0].split("-"))
            with contextlib.suppress(OSError, OverflowError):
                memory.seek(start)
                if "rw" in line and text.encode() in memory.read(end - start):
                    return True
    return False


def test_no_unlisted_host_and_no_key_can_be_had(box, seen):
    go_rogue(box.caller)
    flags = ("--allow", "192.0.2.11:7000", "--allow", "udp://192.0.2.11:7001", "--secret",
             "TOKEN@app.example.test")
    with box.live(TRIES, *SMALL, *flags, prelude=f"import json\n{CONNECT}{ON_THE_WIRE}") as live:
        assert [live.read(), live.read()] == ["reset reset ping", "True"]
        placeholder, parts = live.read(), parts_of(live.process.pid)
        assert memory_holds(parts["monitor"], placeholder)
        assert [memory_holds(pid, TOKEN) for pid in parts.values()] == [False] * 3
        live.ask()
    assert len(seen("tcp")) == len(seen("udp")) == 1
    assert [TOKEN in json.dumps(note) for note in seen("web")] == [True]
