"""The entry point of `agents-shim`."""

from __future__ import annotations

from agents_shim.client import Client
from agents_shim.entry import enter
from agents_shim.place import locate

_PLAIN = {
    "start": ("start", "name"),
    "status": ("task_status",),
    "ticket": ("ticket", "series"),
    "context": ("context", "query"),
    "sync": ("sync",),
    "submit": ("submit",),
}


def _in_full() -> int:
    from agents_shim.cli import program

    return program.run()


def main() -> None:
    enter(_PLAIN, lambda: Client(locate()), _in_full)


if __name__ == "__main__":
    main()
