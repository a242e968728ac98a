"""A client for baileyd.

    import bailey
    result = bailey.run(["python3", "-c", "open('answer', 'w').write('42')"])
    print(result.files["answer"])
"""

from .client import Client, Sandbox, create, run
from .types import Error, Event, Info, Result

__all__ = ["Client", "Error", "Event", "Info", "Result", "Sandbox", "create", "run"]
