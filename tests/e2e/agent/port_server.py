"""Runs in a sandbox. It says what it was sent, and at some paths it answers as no server should."""

import asyncio
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from websockets.legacy.server import serve

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
RAW = {
    "/twice": OK + b"ok" + OK + b"no",
    "/until-the-end": b"HTTP/1.0 201 Made\r\n\r\nall of it",
    "/hints": b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"ok",
    "/cut": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n",
    "/switch": b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
    "/garbage": b"\0\1\2",
    "/nothing": b"",
}


class Handler(BaseHTTPRequestHandler):
    def body(self):
        if not self.headers["Transfer-Encoding"]:
            yield self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            yield self.rfile.read(size + 2)[:-2]

    def do_GET(self):
        if self.path in RAW:
            return self.wfile.write(RAW[self.path])
        text = bytes(50 << 20) if self.path == "/big" else json.dumps({
            "path": self.path, "headers": dict(self.headers),
            "sha256": hashlib.sha256(b"".join(self.body())).hexdigest()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(text))
        self.send_header("Content-Type", "text/plain" if self.path == "/big" or
                         self.command == "HEAD" else "application/json")
        self.end_headers()
        self.wfile.write(text * (self.command != "HEAD"))

    do_POST = do_HEAD = do_GET


async def echo(socket, *_):
    await socket.send(json.dumps(dict(socket.request_headers)))
    async for message in socket:
        await socket.send(message)


async def main():
    async with serve(echo, "127.0.0.1", 3001, max_size=None):
        threading.Thread(target=ThreadingHTTPServer(("", 3000), Handler).serve_forever).start()
        await asyncio.Future()


asyncio.run(main())
