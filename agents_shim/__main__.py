"""The entry point of `agents-shim`."""

from __future__ import annotations

from agents_shim.client import Client
from agents_shim.entry import enter
from agents_shim.place import locate

# Commands that can run without importing click: the daemon's operation, then its argument names.
_FAST_COMMANDS = {
    "start": ("start", "name"),
    "status": ("task_status",),
    "ticket": ("ticket", "series"),
    "context": ("context", "query"),
    "sync": ("sync",),
    "submit": ("submit",),
}


def _run_with_click() -> int:
    from agents_shim.cli import program

    return program.run()


def main() -> None:
    enter(_FAST_COMMANDS, lambda: Client(locate()), _run_with_click)


if __name__ == "__main__":
    main()
