"""A terminal that keeps what a full-screen program shows, and answers its queries."""

import os
import re
import select
import time

import pyte

from harness import PATIENCE
from terminals import Screen

ROWS, COLUMNS = 50, 160
RETYPE_SECONDS = 3
PAUSE_SECONDS = 0.5  # Enter that follows text at once is taken for a part of a paste
# Queries and modes of newer terminals, which the emulator would print or stumble on.
UNKNOWN = re.compile(rb"\x1b\[(?:[<>=][ -?]*[@-~]|\?[ -?]*[@-gi-km-~]|\d* q)"
                     rb"|\x1b[P_\]].*?(?:\x1b\\|\x07)")
UNFINISHED = re.compile(rb"(.*?)(\x1b(?:\[[ -?]*)?)?\Z", re.DOTALL)


class Display(Screen):
    def __init__(self, master):
        super().__init__(master)
        self.resize(ROWS, COLUMNS)
        self.cells = pyte.Screen(COLUMNS, ROWS)
        self.cells.write_process_input = self.type
        self.stream = pyte.ByteStream(self.cells)

    @property
    def text(self):
        rows = (self.cells.buffer[row] for row in range(ROWS))
        return "\n".join("".join(row[at].data for at in range(COLUMNS)).rstrip() for row in rows)

    def take(self, data):
        """A sequence may be cut in two, so what could be the start of one waits."""
        whole, self.unread = UNFINISHED.match(self.unread + data).groups(b"")
        self.stream.feed(UNKNOWN.sub(b"", whole))

    def draw(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.master], [], [], left)[0]:
                self.take(os.read(self.master, 1 << 20))

    def draw_while(self, condition):
        deadline = time.monotonic() + PATIENCE
        while condition():
            assert time.monotonic() < deadline, self.text
            self.draw(0.1)

    def first_of(self, texts):
        shown = self.text
        return next((text for text in texts if text in shown), None)

    def wait_for(self, *texts):
        self.draw_while(lambda: not self.first_of(texts))
        return self.first_of(texts)

    def enter(self, line, prompts, dialogs, arrived):
        """Types a line at a prompt, past any dialog. A busy program may pass over keys."""
        deadline, awaited = time.monotonic() + PATIENCE, (*dialogs, line, *prompts)
        while not arrived():
            assert time.monotonic() < deadline, self.text
            shown = self.first_of(awaited)
            self.draw(PAUSE_SECONDS)
            if not shown or shown != self.first_of(awaited) or arrived():
                continue
            self.type(dialogs.get(shown, "\r" if shown == line else "\x15" + line))
            again = time.monotonic() + RETYPE_SECONDS
            self.draw_while(lambda: time.monotonic() < again and not arrived()
                            and self.first_of(awaited) == shown)
