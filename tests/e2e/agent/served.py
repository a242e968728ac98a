"""baileyd with --http in a world of its own, and plain HTTP to it."""

import base64
import contextlib
import http.client
import json
import os
import re
import socket
import ssl
import struct
from pathlib import Path

from agents import Agent, free_port
from harness import PATIENCE, descendants, wait_until
from namespaces import CLONE_NEWNET, check, coming_back, libc

DOMAIN, ADDRESS = "example.test", "192.0.2.10"  # the world's resolver has every name below it


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def read_envelope(response):
    prefix = response.read(5)
    return prefix and json.loads(response.read(int.from_bytes(prefix[1:])))


def input_start(stream):
    """The first message of StreamInput, for the command whose output this is."""
    return envelope({"start": {"process": read_envelope(stream)["event"]["start"]}})


def input_data(data):
    return envelope({"data": {"input": {"stdin": base64.b64encode(data).decode()}}})


def read_to_end(connection):
    with connection, contextlib.suppress(ConnectionResetError):
        return b"".join(iter(lambda: connection.recv(65536), b""))
    return b""


class Service(Agent):
    def __init__(self, owner, world, name="agent"):
        super().__init__(owner, world, name)
        self.keys, self.address, self.tls = self.folder / "keys", ("127.0.0.1", free_port()), None

    def edit_keys(self, *flags, status=0):
        done = self.owner.host(self.program, "--keys", self.keys, *flags)
        assert done.returncode == status, done.stderr
        return done

    def caller(self, name, rights=None):
        flags = ["--rights", rights] if rights else []
        return Tenant(self, self.edit_keys("--new-key", name, *flags).stdout.strip())

    def serve(self, *flags, tls=False):
        if tls:
            self.tls = ssl.create_default_context(cafile=self.world.folder / "ca.pem")
            pem = self.world.folder / "good.pem" if tls is True else tls
            flags = "--tls-cert", pem, "--tls-key", pem, *flags
        trust = {"SSL_CERT_FILE": str(self.world.folder / "ca.pem")} if self.world else {}
        return self.start("--keys", self.keys, "--http", "%s:%d" % self.address, "--warm=", *flags,
                          env={"XDG_STATE_HOME": str(self.folder / "stores"), **trust})

    def connect(self):
        if not self.world:
            return socket.create_connection(self.address, PATIENCE)
        with open(f"/proc/{self.world.processes[0].pid}/ns/net") as inside, coming_back():
            check(libc.setns(inside.fileno(), CLONE_NEWNET))
            made = socket.create_connection(self.address, PATIENCE)
        return self.tls.wrap_socket(made, server_hostname=f"api.{DOMAIN}") if self.tls else made

    def connection(self):
        made = http.client.HTTPConnection(f"api.{DOMAIN}")
        made.sock = self.connect()
        return made

    def open(self, method, path, body=None, headers=(), connection=None):
        connection = connection or self.connection()
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body,
                           dict(headers))
        return connection.getresponse()

    def http(self, *request, **options):
        """The status, and the body: parsed if it is JSON."""
        with self.open(*request, **options) as response:
            body, kind = response.read(), response.getheader("Content-Type")
        return response.status, json.loads(body) if kind == "application/json" else body

    def frontends(self, *names):
        found = []
        for pid in descendants(self.process.pid):
            with contextlib.suppress(OSError):
                found += [pid] * (Path(f"/proc/{pid}/comm").read_text().strip() in names)
        return found

    def peak_memory(self):
        """The most that the manager, or any process that carries a caller's bytes, has held."""
        peaks = [0]
        for pid in self.process.pid, *self.frontends("bailey-http", "bailey-visitor", "bailey-api",
                                                     "bailey-super"):
            with contextlib.suppress(OSError):
                peaks += map(int, re.findall(r"RssAnon:\s+(\d+)", Path(
                    f"/proc/{pid}/status").read_text()))
        return max(peaks) << 10

    def requests(self, operation):
        return [line for line in self.audit if line.get("operation") == operation]


class Tenant:
    def __init__(self, service, key):
        self.service, self.key = service, key

    def through(self, service):
        return Tenant(service, self.key)

    def api(self, method, path, body=None, **options):
        return self.service.http(method, path, body, {"X-API-Key": self.key}, **options)

    def refusal(self, template="base", **members):
        status, body = self.api("POST", "/v2/sandboxes", {"templateID": template, **members})
        assert status != 201
        return f"{status} {body['message']}"

    def create(self, template="base", **members):
        status, body = self.api("POST", "/v2/sandboxes", {"templateID": template, **members})
        assert status == 201, body
        return Box(self.service, body)

    def ids(self):
        return {each["sandboxID"] for each in self.api("GET", "/v2/sandboxes")[1]}


class Box:
    def __init__(self, service, about):
        self.service, self.about, self.id = service, about, about["sandboxID"]
        self.path = f"/sandboxes/{self.id}"
        self.headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": about["envdAccessToken"]}

    def through(self, service):
        return Box(service, self.about)

    def envd(self, method, path, body=None, headers=()):
        return self.service.http(method, path, body, {
            "Content-Type": "application/json", **self.headers, **dict(headers)})

    def stream(self, path, message, headers=()):
        return self.service.open("POST", path, envelope(message), {
            "Content-Type": "application/connect+json", **self.headers, **dict(headers)})

    def start(self, script, headers=(), stdin=False):
        return self.stream("/process.Process/Start", {
            "process": {"cmd": "sh", "args": ["-c", script]}, "stdin": stdin}, headers)

    def feed(self, pieces):
        """Streams those bytes to StreamInput, and gives its error, if any."""
        connection = self.service.connection()
        with contextlib.suppress(ConnectionError):
            connection.request("POST", "/process.Process/StreamInput", iter(pieces), {
                "Content-Type": "application/connect+json", **self.headers})
        with connection.getresponse() as response:
            error = (read_envelope(response) or read_envelope(response)).get("error")
        return error and "{code}: {message}".format(**error)

    def sh(self, script, headers=()):
        """Its output, or else the stream's error."""
        output = b""
        with self.start(script, headers) as response:
            while message := read_envelope(response):
                if "error" in message:
                    return "{code}: {message}".format(**message["error"])
                output += base64.b64decode(message["event"].get("data", {}).get("stdout", ""))
        return output.decode()

    def port(self, number, path="/", headers=(), method="GET", body=None, **options):
        return self.service.http(method, path, body,
                                 {"Host": f"{number}-{self.id}.{DOMAIN}", **dict(headers)},
                                 **options)

    @property
    def visitor(self):
        return {"E2B-Traffic-Access-Token": self.about["trafficAccessToken"]}

    def run_server(self):
        """port_server.py, on 3000 for HTTP and on 3001 for WebSocket."""
        source = Path(__file__).with_name("port_server.py").read_bytes()
        assert self.envd("POST", "/files?path=server.py", source)[0] == 200
        self.sh("/usr/bin/python3 server.py >log 2>&1 &")
        wait_until(lambda: self.port(3000, headers=self.visitor)[0] == 200)
        return self


def is_confined(pid):
    status = dict(re.findall(r"(\w+):\s+(\S+)", Path(f"/proc/{pid}/status").read_text()))
    sockets = [fd for fd in os.listdir(f"/proc/{pid}/fd") if int(fd) > 2]
    return (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == (
        "2", "1", 0) and status["Uid"] != "0" and len(sockets) <= 3
