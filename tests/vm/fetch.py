"""Deliver the files that init left in the outbox for --fetch."""

import argparse
import shutil
from pathlib import Path
from typing import NamedTuple

from host import warn


class Request(NamedTuple):
    guest: str
    host: Path


def parse(text: str) -> Request:
    guest, _, host = text.partition(":")
    if not guest or not host:
        raise argparse.ArgumentTypeError(f"{text!r} is not GUEST_PATH:HOST_PATH")
    return Request(guest, Path(host))


def deliver(requests: list[Request], outbox: Path) -> bool:
    """Copy each entry, named by its request's position, and say whether all were there."""
    complete = True
    for position, request in enumerate(requests):
        entry = outbox / str(position)
        if not entry.exists():
            warn(f"cannot fetch {request.guest}: it is missing or unreadable in the guest")
            complete = False
            continue
        request.host.parent.mkdir(parents=True, exist_ok=True)
        if entry.is_dir():
            shutil.copytree(entry, request.host, copy_function=_copy_file, dirs_exist_ok=True)
        else:
            _copy_file(entry, request.host / Path(request.guest).name
                       if request.host.is_dir() else request.host)
    return complete


def _copy_file(source: str | Path, target: str | Path) -> None:
    # Sandbox tests make links, devices and set-uid files, and none should reach the host.
    source, target = Path(source), Path(target)
    if source.is_file() and not source.is_symlink():
        shutil.copyfile(source, target)
        if target.is_file():
            target.chmod(source.stat().st_mode & 0o755)
