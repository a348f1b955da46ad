"""Asks the daemon to examine its own environment."""

from __future__ import annotations

from collections.abc import Iterator

import anyio

from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import REFUSED, Error, Json
from coordinatord.cli import client
from coordinatord.cli.connect import claude_problem
from coordinatord.cli.stored_state import open_store
from coordinatord.config import in_force
from coordinatord.daemon.diagnosis import Check, examine
from coordinatord.system.layout import Layout
from coordinatord.views import terminal


def _lines(answer: Json) -> Iterator[str]:
    room = terminal.width() - 25
    for check in answer["checks"]:
        first, *rest = terminal.wrap(check["text"], room)
        result = terminal.coloured(check["result"].ljust(7))
        yield f"{result}  {terminal.fit(check['name'], 14)}  {first}"
        rest += terminal.wrap(f"→ {check['next']}", room) if check["next"] else []
        yield from (" " * 25 + line for line in rest)


def _state(layout: Layout) -> Check:
    """Check the state file from this process, since the daemon's cache could hide damage."""
    try:
        if layout.home_note.exists():
            open_store().check()
    except Error as error:
        return Check("state", "failed", error.message, error.next)
    return Check("state", "ok", "intact")


@command("coordinatord doctor", render=lambda answer: "\n".join(_lines(answer)))
def doctor() -> Json:
    """Check that the daemon has all that it needs."""
    layout = Layout(locate())
    try:
        answer = client().call("doctor")
    except Error as error:
        if error.code != "no_daemon":
            raise
        text = "not running, so this shell was checked in its place"
        stand_in = Check("daemon", "warning", text, "coordinatord start")
        answer = anyio.run(examine, layout, in_force.load(layout), stand_in)
    # Hooks run in the operator's environment, not in the daemon's.
    problem = anyio.run(claude_problem, layout)
    hooks = Check("Claude Code", "ok", "its hooks are installed, and run")
    if problem and problem.code == "not_connected":
        hooks = Check("Claude Code", "ok", "not connected", problem.next)
    elif problem:
        hooks = Check("Claude Code", "failed", problem.message, problem.next)
    checks = [*answer["checks"], _state(layout)._asdict(), hooks._asdict()]
    failed = any(check["result"] == "failed" for check in checks)
    return {"ok": not failed, "checks": checks, "exit": REFUSED * failed}
