"""A small world like a company's network, with search domains and a proxy that tunnels only to 443.

It starts quickly enough for the guest.
"""

import services
from world import World

WEB, ECHO, PRIVATE = "192.0.2.11", "192.0.2.12", "10.9.0.1"
LONG_TEXTS = [f'"{number:03}{"x" * 200}"' for number in range(30)]

ZONE = {
    "app.example.test": [WEB],
    "wiki.example.test": [WEB],
    "wiki.deep.example.test": [WEB],
    "echo.example.test": [ECHO],
    "private.example.test": [PRIVATE],
    "evil.test.example.test": [WEB],
    "both.first.test": [ECHO],
    "both.example.test": [WEB],
    "_db._tcp.c.example.test": ["SRV 1 2 80 app.example.test."],
    "c.example.test": [WEB, 'TXT "hello"', "MX 10 app.example.test.", 'CAA 0 issue "ca.test"',
                       f"HTTPS 1 . ipv4hint={WEB}"],
    "alias.example.test": ["CNAME c.example.test."],
    "long.example.test": [f"TXT {text}" for text in LONG_TEXTS],
}
PROXY = {"HTTPS_PROXY": "http://name:pass-word@127.0.0.1:3128"}


class Office(World):
    def __init__(self, folder):
        super().__init__(folder, ZONE, [WEB, ECHO, PRIVATE], search="first.test example.test")

    def start_servers(self):
        self.start_mocks(ECHO, PRIVATE)
        self.proxy_log = services.start_proxy(self, "ConnectPort 443\n")
