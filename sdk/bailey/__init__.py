"""A client for baileyd. bailey.aio has the same names for asyncio.

    import bailey
    result = bailey.run(["python3", "-c", "open('answer', 'w').write('42')"])
    print(result.files["answer"])
"""

from .client import Client, connect, create, run
from .interpreter import Cell, CellError, Display
from .process import Process
from .sandbox import Sandbox, Watch
from .session import Session
from .types import (Error, Event, FileChange, FileInfo, Info, Output, ProcessInfo, Question, Result,
                    Snapshot)

__all__ = ["Cell", "CellError", "Client", "Display", "Error", "Event", "FileChange", "FileInfo",
           "Info", "Output", "Process", "ProcessInfo", "Question", "Result", "Sandbox", "Session",
           "Snapshot", "Watch", "connect", "create", "run"]
