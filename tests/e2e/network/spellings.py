"""Ways in which a host may write a key, each by the library that a server would use."""

import base64
import html
import json
import textwrap
from urllib.parse import quote, quote_plus


def wrap(text, width, newline="\n"):
    return newline.join(textwrap.wrap(text.decode(), width, break_on_hyphens=False)).encode()


def as_json(key, encoding="utf-8"):
    return json.dumps(key.decode(encoding)).replace("/", "\\/").encode()


SPELLINGS = {
    "percent": lambda key: quote(key, safe="").encode(),
    "percent-partly": lambda key: quote(key).encode(),
    "percent-wholly": lambda key: "".join(f"%{byte:02x}" for byte in key).encode(),
    "percent-twice": lambda key: quote(quote(key, safe=""), safe="").encode(),
    "form": lambda key: quote_plus(key).encode(),
    "json": as_json,
    "json-latin1": lambda key: as_json(key, "latin-1"),
    "json-wholly": lambda key: "".join(f"\\u{byte:04X}" for byte in key).encode(),
    "json-twice": lambda key: as_json(as_json(key)),
    "html": lambda key: html.escape(key.decode()).encode("ascii", "xmlcharrefreplace"),
    "base64-in-json": lambda key: as_json(base64.encodebytes(b"x" * 40 + key)),
    "base64-in-url": lambda key: quote(base64.b64encode(b"x" + key), safe="").encode(),
    "base64-in-event": lambda key: b"data: " + wrap(base64.b64encode(key), 20, "\ndata: "),
    **{f"mime-{n}": lambda key, n=n: wrap(base64.b64encode(b"x" * n + key), 76, "\r\n")
       for n in (39, 40, 41)},
    **{f"url-safe-{n}": lambda key, n=n: wrap(base64.urlsafe_b64encode(b"x" * n + key), 16, "\n  ")
       for n in (0, 1, 2)},
}
