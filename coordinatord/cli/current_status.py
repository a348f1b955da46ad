"""Gets the status, from which both `status` and `report` learn what needs the operator."""

from __future__ import annotations

from agents_shim.place import locate
from agents_shim.protocol import NO_DAEMON, Error, Json
from coordinatord.cli import client
from coordinatord.cli.stored_state import open_store
from coordinatord.system.layout import Layout


def current_status() -> Json:
    """Ask the daemon. If none is running, return the last known state."""
    try:
        return client().call("status")
    except Error as error:
        from coordinatord.config import in_force
        from coordinatord.views.overview import Live, overview

        if error.code != "no_daemon":
            raise
        if not (layout := Layout(locate())).database.exists():
            in_force.load(layout)  # With no config, the next step is init.
            raise
        settings, problems = None, []
        try:
            settings = in_force.load(layout)
        except Error as problem:
            problems.append(problem)
        queue = {"state": "stopped", "reason": error.message, "next": error.next}
        last_known = overview(open_store(), settings, Live(queue, problems=problems))
        return last_known | {"pid": None, "error": error.as_json(), "exit": NO_DAEMON}
