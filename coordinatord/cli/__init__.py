"""The operator's command line."""

from __future__ import annotations

from agents_shim.client import Client
from agents_shim.entry import enter
from agents_shim.place import locate

_COMMANDS = {
    "init": "init",
    "demo": "demo",
    "daemon": "start serve stop",
    "inspect": "status show log tickets",
    "diff": "diff",
    "connect": "connect disconnect",
    "run": "run repair",
    "report": "report",
    "queue": "pause resume approve cancel bump revert accept gc",
    "doctor": "doctor",
    "service": "service",
}


def client() -> Client:
    return Client(locate(), patience=0)


def _in_full() -> int:
    from agents_shim.console import Program

    return Program(
        "coordinatord",
        "Let many coding agents work on one git repository: they contribute, one daemon writes.",
        {f"{__name__}.{module}": names for module, names in _COMMANDS.items()},
    ).run()


def main() -> None:
    enter({"pause": ("pause",), "resume": ("resume",)}, client, _in_full)
