"""Asks the daemon to examine its own environment."""

from __future__ import annotations

from collections.abc import Iterator

from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import Error, Json
from coordinatord.cli import client
from coordinatord.layout import Layout
from coordinatord.views import terminal


def _lines(answer: Json) -> Iterator[str]:
    room = terminal.width() - 25
    for check in answer["checks"]:
        first, *rest = terminal.wrap(check["text"], room)
        result = terminal.coloured(check["result"].ljust(7))
        yield f"{result}  {terminal.fit(check['name'], 14)}  {first}"
        rest += terminal.wrap(f"→ {check['next']}", room) if check["next"] else []
        yield from (" " * 25 + line for line in rest)


@command("coordinatord doctor", render=lambda answer: "\n".join(_lines(answer)))
def doctor() -> Json:
    """Check that the daemon has all that it needs."""
    try:
        return client().call("doctor")
    except Error as error:
        if error.code != "no_daemon":
            raise
    import anyio

    from coordinatord import config
    from coordinatord.doctor import Check, examine

    layout, text = Layout(locate()), "not running, so this shell was checked in its place"
    stand_in = Check("daemon", "warning", text, "coordinatord start")
    return anyio.run(examine, layout, config.load(layout.config), stand_in)
