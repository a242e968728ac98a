"""The client for asyncio. It has the names and arguments of `bailey`, and its calls are awaited.

    from bailey import aio
    async with await aio.create() as box:
        result = await box.exec("uname")
"""

from ..interpreter import Cell, CellError, Display
from ..types import (Error, Event, FileChange, FileInfo, Info, Output, ProcessInfo, Question,
                     Result, Snapshot)
from .twins import Client, Process, Sandbox, Session, Watch, connect, create, run

__all__ = ["Cell", "CellError", "Client", "Display", "Error", "Event", "FileChange", "FileInfo",
           "Info", "Output", "Process", "ProcessInfo", "Question", "Result", "Sandbox", "Session",
           "Snapshot", "Watch", "connect", "create", "run"]
