"""Where the benchmarks run: a namespace with no route out, with a web server and a CA store."""

import contextlib
import shutil
import ssl
from collections.abc import Iterator
from pathlib import Path

from figures import columns
from world import World

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
HOST = "app.example.test"
SECRET = ("--secret", f"TOKEN@{HOST}")
GIB = 1 << 30
RUNSC = "/usr/local/lib/bailey-tests/current/bin/runsc"  # Debian 13's, from scripts/install-deps

Words = tuple[str | Path, ...]

NGINX = """
daemon off; master_process off; user root; pid {folder}/{name}.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off; sendfile on; keepalive_requests 100000000;
    ssl_certificate {folder}/good.pem; ssl_certificate_key {folder}/good.pem;
    ssl_protocols TLSv1.3;
    {rest}
}}
"""
ORIGIN = """
    server {{
        listen 192.0.2.11:80; listen 192.0.2.11:443 ssl; root {folder};
        location = /small {{
            if ($http_authorization != "Bearer the-real-token") {{ return 401; }}
            return 200 "ok";
        }}
    }}
"""


class Stage:
    def __init__(self, world: World) -> None:
        self.world = world
        self.folder: Path = world.folder
        # Programs are copied to where the gateway's own user can reach them.
        for program in [BUILD / "bailey", *BUILD.glob("bailey[d-]*")]:
            shutil.copy(program, self.folder)
        self.bailey = self.folder / "bailey"
        # A store of the usual size, since reading one is much of what a TLS client does.
        store = self.folder / "store.pem"
        system = Path(ssl.get_default_verify_paths().openssl_capath, "ca-certificates.crt")
        store.write_text(system.read_text() + (self.folder / "ca.pem").read_text())
        self.env = {"SSL_CERT_FILE": str(store), "TOKEN": "the-real-token", "HOME": "/root"}
        (self.folder / "hosts").write_text(f"192.0.2.11 {HOST}\n")
        world.call("mount", "--bind", self.folder / "hosts", "/etc/hosts")
        world.call("mount", "--bind", RUNSC, "/usr/bin/runsc")
        self.serve_nginx("origin", 443, ORIGIN)

    def serve_nginx(self, name: str, port: int, servers: str) -> int:
        """Returns its process id."""
        path = self.folder / f"{name}.conf"
        path.write_text(NGINX.format(folder=self.folder, name=name,
                                     rest=servers.format(folder=self.folder)))
        return int(self.world.serve(port, "nginx", "-e", "stderr", "-c", path).pid)

    @contextlib.contextmanager
    def trusting_system_only(self) -> Iterator[None]:
        """A store of the caller's own is copied into each sandbox that has a network."""
        store = self.env.pop("SSL_CERT_FILE")
        yield
        self.env["SSL_CERT_FILE"] = store

    def call(self, *words: str | Path, cwd: Path | None = None) -> str:
        return str(self.world.call(*words, env=self.env, cwd=cwd or self.folder))

    def run(self, *flags: str | Path) -> Words:
        """The words that go before a command, to run it in a sandbox."""
        return (self.bailey, "run", *flags, "--")

    def race(self, count: int, *commands: Words, cwd: Path | None = None) -> list[list[float]]:
        """Milliseconds from start to exit of each command, taking turns."""
        words = [word for command in commands for word in (*command, ";")]
        return columns(self.call(BUILD / "tests/start_time", str(count), *words, cwd=cwd))
