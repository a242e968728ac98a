"""The servers behind the tests' names. Each writes what it receives to seen.jsonl."""

import asyncio
import base64
import gzip
import hashlib
import ipaddress
import json
import socket
import socketserver
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import dnslib

from spellings import SPELLINGS

FOLDER = Path(sys.argv[1])
LOG = (FOLDER / "seen.jsonl").open("ab", buffering=0)
ZONE = json.loads((FOLDER / "zone.json").read_text())
BLOCK = bytes(range(256)) * 256


def note(server, **fields):
    LOG.write(json.dumps({"server": server, **fields}).encode() + b"\n")


def records(name):
    """An entry of the zone is an address, or a type and its data."""
    for entry in ZONE.get(name) or ZONE.get("*." + name.partition(".")[2]) or ():
        if " " in entry:
            yield from dnslib.RR.fromZone(f"{name}. 60 IN {entry}")
        else:
            kind = "AAAA" if ":" in entry else "A"
            data = getattr(dnslib, kind)(tuple(ipaddress.ip_address(entry).packed))
            yield dnslib.RR(name, getattr(dnslib.QTYPE, kind), rdata=data, ttl=60)


def resolve(packet):
    query = dnslib.DNSRecord.parse(packet)
    name, reply = str(query.q.qname).lower().rstrip("."), query.reply()
    note("dns", name=name, type=dnslib.QTYPE[query.q.qtype])
    found = list(records(name))
    if not found:
        reply.header.rcode = dnslib.RCODE.NXDOMAIN
    elif found[0].rtype == dnslib.QTYPE.CNAME:
        reply.add_answer(found[0])
        found = list(records(str(found[0].rdata).rstrip(".")))
    reply.add_answer(*(record for record in found if record.rtype == query.q.qtype))
    # As real servers do, it adds the address of the host that a record names.
    if query.q.qtype in (dnslib.QTYPE.SRV, dnslib.QTYPE.MX):
        reply.add_ar(*records("app.example.test"))
    return reply


class Dns(socketserver.BaseRequestHandler):
    def handle(self):
        reply = resolve(self.request[0])
        if len(reply.pack()) > 512:
            reply.rr, reply.header.tc = [], 1
        self.request[1].sendto(reply.pack(), self.client_address)


class DnsOverTcp(socketserver.StreamRequestHandler):
    def handle(self):
        while size := int.from_bytes(self.rfile.read(2), "big"):
            reply = resolve(self.rfile.read(size)).pack()
            self.wfile.write(len(reply).to_bytes(2, "big") + reply)


class UdpEcho(socketserver.BaseRequestHandler):
    def handle(self):
        note("udp", size=len(self.request[0]))
        self.request[1].sendto(self.request[0], self.client_address)


class TcpEcho(socketserver.BaseRequestHandler):
    def handle(self):
        note("tcp")
        while data := self.request.recv(65536):
            self.request.sendall(data)


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def pieces(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            while (trailer := self.rfile.readline()).strip():
                note("trailer", line=trailer.decode())
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read(min(left, 1 << 18))):
            left -= len(piece)
            yield piece

    def start(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, body, status=200, **headers):
        self.start(status, Content_Length=len(body), **headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        digest, start, size = hashlib.sha256(), b"", 0
        for piece in self.pieces():
            digest.update(piece)
            start, size = start or piece[:1000], size + len(piece)
            time.sleep(float(self.query.get("pause", 0)))
        self.seen = {
            "method": self.command,
            "path": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": start.decode("latin-1"),
            "size": size,
            "sha256": digest.hexdigest(),
            "peer": self.client_address[1],
        }
        note("web", **self.seen)
        getattr(self, "at_" + url.path.split("/")[1], self.at_echo)()

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def at_echo(self):
        self.reply(json.dumps(self.seen).encode(), X_Echo=self.headers["Authorization"] or "")

    def at_gzip(self):
        body = json.dumps(self.seen).encode() + b" " * int(self.query.get("pad", 0))
        self.reply(gzip.compress(body), Content_Encoding=self.query.get("as", "gzip"))

    def at_drip(self):
        self.start(Transfer_Encoding="chunked")
        for byte in self.headers["Authorization"].encode():
            self.chunk(bytes([byte]))
            time.sleep(0.002)
        self.chunk(b"")

    def at_spelled(self):
        """Gives X-Key back in another spelling: in a header, a body cut small, and a trailer."""
        text = SPELLINGS[self.query["as"]](self.headers["X-Key"].encode("latin-1"))
        line = b" ".join(text.split()).decode("latin-1") if b"data:" not in text else ""
        size = int(self.query["piece"])
        self.start(Transfer_Encoding="chunked", X_Echo=line)
        for at in range(0, len(text), size):
            self.chunk(text[at:at + size])
            time.sleep(0.001)
        self.wfile.write(b"0\r\nX-Late: %s\r\n\r\n" % line.encode("latin-1"))

    def at_say(self):
        """Sends the client's own text, and then nothing until the gate opens."""
        self.start(Content_Type=self.query.get("type", "text/plain"), Transfer_Encoding="chunked")
        self.chunk(bytes.fromhex(self.query["hex"]))
        GATES.setdefault(self.query["gate"], threading.Semaphore(0)).acquire(timeout=20)
        self.chunk(b"")

    def at_piece(self):
        """Has a way of its own to ask for a range."""
        key = self.headers["Authorization"].encode()
        self.reply(key[:20], 206, Content_Range=f"bytes 0-19/{len(key)}")

    def at_cookie(self):
        self.reply(b"", Set_Cookie="balancer=" + "0123456789" * 4)

    def at_decoded(self):
        plain = base64.b64decode(self.headers["Authorization"].split()[1])
        self.reply(b" ".join([plain] + [base64.b64encode(b"x" * n + plain) for n in (1, 2, 3)]))

    def at_big(self):
        blocks, tail = int(self.query["blocks"]), (self.headers["Authorization"] or "").encode()
        self.start(Content_Length=blocks * len(BLOCK) + len(tail))
        for _ in range(blocks):
            self.wfile.write(BLOCK)
        self.wfile.write(tail)

    def at_events(self):
        """Sends the next event only when the test says that the last one has arrived."""
        self.start(Content_Type="text/event-stream", Transfer_Encoding="chunked")
        for number in range(3):
            self.chunk(b'data: {"token": %d}\n\n' % number)
            gate = GATES.setdefault(self.query.get("gate"), threading.Semaphore(0))
            if "gate" in self.query and not gate.acquire(timeout=20):
                break
        if "abort" in self.query:
            self.close_connection = True
        else:
            self.chunk(b"")

    def at_open(self):
        GATES.setdefault(self.query["gate"], threading.Semaphore(0)).release()
        self.reply(b"")

    def at_redirect(self):
        self.reply(b"", 302, Location=self.query["to"])

    def at_requoted(self):
        """Gives its URL back as a login page might: as it is, as a form, and within other URLs."""
        texts = urlencode(self.query), quote(self.path), quote(quote(self.path))
        self.reply("\n".join(texts).encode(), 302, Location=self.path)

    def at_api(self):
        """As much of RabbitMQ's management API as Vault needs to lease a user."""
        self.reply(b"", 500 if self.command == "DELETE" and (FOLDER / "down").exists() else 204)


GATES = {}


class Tcp(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 2048
    tls = None

    def finish_request(self, request, address):
        if self.tls:
            request = self.tls.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, address)


def context(certificate):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    made.load_cert_chain(FOLDER / f"{certificate}.pem")
    return made


def listen(kind, address, port, handler, certificate=None):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    settings = {"address_family": family, "max_packet_size": 65536}
    server = type("Server", (kind,), settings)((address, port), handler)
    server.tls = certificate and context(certificate)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def chat(requests, call):
    import grpc

    token = dict(call.invocation_metadata()).get("authorization", "")
    note("grpc", authorization=token)
    for request in requests:
        yield request or token.encode()
    call.set_trailing_metadata([("x-echo", token)])
    if "x-fail" in dict(call.invocation_metadata()):
        call.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


async def web_socket(connection):
    token = connection.request_headers.get("Authorization", "")
    note("websocket", authorization=token)

    async def fragments():
        for at in range(0, len(token), 7):
            yield token[at:at + 7]
            await (await connection.ping())

    async for message in connection:
        await connection.send(fragments() if message == "in fragments" else message or token)


def watch(addresses):
    listen(Tcp, "192.0.2.11", 80, Web)
    listen(Tcp, "192.0.2.11", 443, Web, "good")
    for address in addresses:
        listen(Tcp, address, 80, TcpEcho)
        listen(socketserver.UDPServer, address, 80, UdpEcho)
    print("ready", flush=True)
    threading.Event().wait()


async def serve_all():
    # These take long to load in an emulated guest, which does not need them.
    import grpc
    from websockets.legacy.server import serve

    for address in ("192.0.2.11", "2001:db8::11", "10.9.0.1", "127.0.0.1"):
        listen(Tcp, address, 80, Web)
        listen(Tcp, address, 443, Web, "good")
        listen(Tcp, address, 7000, TcpEcho)
        listen(socketserver.UDPServer, address, 7001, UdpEcho)
    for address, certificate in (("21", "wrong"), ("22", "expired"), ("23", "stranger")):
        listen(Tcp, f"192.0.2.{address}", 443, Web, certificate)

    rpc = grpc.server(ThreadPoolExecutor(4))
    methods = {"Chat": grpc.stream_stream_rpc_method_handler(chat)}
    rpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Echo", methods)])
    pem = (FOLDER / "good.pem").read_bytes()
    rpc.add_secure_port("192.0.2.11:9443", grpc.ssl_server_credentials([(pem, pem)]))
    rpc.add_insecure_port("192.0.2.11:9080")
    rpc.start()
    async with serve(web_socket, "192.0.2.11", 8443, ssl=context("good")):
        print("ready", flush=True)
        await asyncio.Future()


listen(socketserver.UDPServer, "127.0.0.1", 53, Dns)
listen(Tcp, "127.0.0.1", 53, DnsOverTcp)
if sys.argv[2:]:
    watch(sys.argv[2:])
asyncio.run(serve_all())
