"""A network namespace with no route out, with a resolver and servers of its own.

bailey runs inside it too, so nothing that a test sends can reach the real network.
"""

import json
import subprocess
from pathlib import Path

import certificates
from harness import wait_until

ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "LANG": "C.UTF-8"}

ZONE = {
    # nginx, with HTTP/2, in front of the mocks
    "*.example.test": ["192.0.2.10", "2001:db8::10"],
    "*.deep.example.test": ["192.0.2.10"],
    # The mocks themselves, with HTTP/1.1 only
    "app.example.test": ["192.0.2.11"],
    "six.example.test": ["2001:db8::11"],
    "only4.example.test": ["192.0.2.11", "2001:db8::66"],
    "only6.example.test": ["192.0.2.66", "2001:db8::11"],
    "private.example.test": ["10.9.0.1"],
    "loop.example.test": ["127.0.0.1"],
    "wrong.example.test": ["192.0.2.21"],
    "expired.example.test": ["192.0.2.22"],
    "stranger.example.test": ["192.0.2.23"],
    **dict.fromkeys(certificates.MODEL_HOSTS, ["192.0.2.11"]),
}
ADDRESSES = sorted({address for each in ZONE.values() for address in each} - {"127.0.0.1"})

# With its own /run and bpffs, what runs here leaves nothing on the host.
MOUNTS = """
mount -t tmpfs -o mode=755 tmpfs /run
mount -t bpf -o mode=700 bpf /sys/fs/bpf
file=$(realpath -m /etc/resolv.conf)
[ -e "$file" ] || install -D /dev/null "$file"
mount --bind "$1" "$file"
"""

# What is sent to these two is lost without a word.
BLACK_HOLES = """
table inet holes {
    chain input {
        type filter hook input priority 0
        ip daddr 192.0.2.66 drop
        ip6 daddr 2001:db8::66 drop
    }
}
"""


class World:
    def __init__(self, folder, zone=ZONE, addresses=ADDRESSES, search="."):
        self.folder = folder
        self.processes = []
        folder.chmod(0o755)
        certificates.write_all(folder)
        (folder / "zone.json").write_text(json.dumps(zone))
        (folder / "resolv.conf").write_text(f"nameserver 127.0.0.1\nsearch {search}\n")
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--propagation", "slave", "sh", "-c", "echo; read x"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.processes.append(holder)
        assert holder.stdout.readline() == b"\n"
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        self.call("sh", "-ec", MOUNTS, "sh", folder / "resolv.conf")
        lines = [f"address add {each} dev lo {'nodad' * (':' in each)}" for each in addresses]
        self.call("ip", "-batch", "-", input="\n".join(["link set lo up", *lines]))

    def command(self, *words, cwd="/"):
        return [*self.enter, "env", f"--chdir={cwd}", *map(str, words)]

    def call(self, *words, env=(), cwd="/", **options):
        environment = {**ENVIRONMENT, **dict(env)}
        options = {"check": True, "text": True, "stdout": subprocess.PIPE, **options}
        return subprocess.run(self.command(*words, cwd=cwd), env=environment, **options).stdout

    def start(self, *words, env=(), **options):
        environment = {**ENVIRONMENT, **dict(env)}
        self.processes.append(subprocess.Popen(self.command(*words), env=environment, **options))
        return self.processes[-1]

    def is_listening(self, port):
        """Reads the namespace's own table, so that no server sees a probe."""
        table = Path(f"/proc/{self.processes[0].pid}/net/tcp").read_text()
        return f":{port:04X} 00000000:0000 0A" in table

    def serve(self, port, *words, **options):
        process = self.start(*words, **options)
        wait_until(lambda: self.is_listening(port) or process.poll() is not None)
        assert process.poll() is None, f"{words[0]} did not start"
        return process

    def start_mocks(self, *watched):
        """Given addresses to watch, only they, the resolver and one web server start."""
        if not watched:
            self.call("nft", "-f", "-", input=BLACK_HOLES)
        command = ("/usr/bin/python3", Path(__file__).with_name("mocks.py"), self.folder, *watched)
        mocks = self.start(*command, stdout=subprocess.PIPE)
        assert mocks.stdout.readline() == b"ready\n"

    def close(self):
        for process in reversed(self.processes):
            process.terminate()
            process.wait(30)


class Seen:
    """What the servers have received since this was made."""

    def __init__(self, world):
        self.path = world.folder / "seen.jsonl"
        self.offset = self.path.stat().st_size

    def __call__(self, server):
        with self.path.open("rb") as file:
            file.seek(self.offset)
            notes = map(json.loads, file)
            return [note for note in notes if note["server"] == server]
