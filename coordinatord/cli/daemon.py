"""Starting and stopping the daemon."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from contextlib import suppress

import click

from agents_shim import __version__
from agents_shim.client import Client
from agents_shim.console import command
from agents_shim.place import Place, locate
from agents_shim.protocol import NO_DAEMON, USAGE, VERSION, Error, Json
from agents_shim.rendering import explain
from coordinatord.system.layout import Layout

START_SECONDS = 120.0
STOP_SECONDS = 30.0
# With -P, Python cannot import a folder of the repository in place of our package.
SERVE = (sys.executable, "-P", "-m", "coordinatord", "serve")


def running(place: Place, patience: float = 0) -> Json | None:
    try:
        return Client(place, patience, limit=STOP_SECONDS).call("ping")
    except Error as error:
        if error.status != NO_DAEMON:
            raise
        return None


def ensure_running(place: Place) -> Json:
    """Start a daemon unless there is one, and return once it answers."""
    layout, deadline, started = Layout(place), time.monotonic() + START_SECONDS, False
    notes: list[str] = []
    while not (daemon := running(place, patience=0.5 if started else 0.0)):
        if time.monotonic() > deadline:
            raise Error("not_ready", "The daemon did not become ready.", f"See {layout.log}.")
        notes = _launch(layout)
        started = True
    if (daemon["version"], daemon["protocol"]) != (__version__, VERSION):
        from coordinatord.cli.service_managers import service_of

        raise Error(
            "version_mismatch",
            f"Version {daemon['version']} is running, and this is {__version__}.",
            "coordinatord service install"
            if service_of(layout).is_installed
            else "coordinatord stop && coordinatord start",
            USAGE,
        )
    verb = "Serving" if started else "Already serving"
    return daemon | {"message": f"{verb} {layout.checkout} (pid {daemon['pid']}).", "lines": notes}


def _launch(layout: Layout) -> list[str]:
    """Start a daemon, as a service if one is installed. Return what the operator should know."""
    from coordinatord.cli.service_managers import ManagerFailed, service_of
    from coordinatord.config import in_force
    from coordinatord.system import children

    in_force.load(layout)  # Before anything is created.
    layout.prepare()
    notes = []
    if (service := service_of(layout)).is_installed:
        try:
            service.start()
            return [f"It runs as the service {service.name}, with that service's PATH."]
        except ManagerFailed as failure:
            notes = ["It runs outside its service, so nothing will restart it."]
            notes += [*failure.message.splitlines(), failure.next]
    said = children.detach(
        [*SERVE, "--detached", "--json"], layout.checkout, layout.crash_log, START_SECONDS
    )
    if not said:
        text = f"The daemon ended as it started, or was not ready in {START_SECONDS:.0f} s."
        raise Error("crashed", text, f"See {layout.crash_log} and {layout.log}.")
    # Losing the race for the lock is fine: the winner is about to answer.
    if (error := json.loads(said).get("error")) and error["code"] != "already_running":
        raise Error(**error, status=USAGE)
    return [] if error else notes


@command("coordinatord start")
def start() -> Json:
    """Start the daemon in the background, unless it is running."""
    return ensure_running(locate())


@command("coordinatord serve")
@click.option("--detached", is_flag=True, hidden=True)
@click.option("--launchd", is_flag=True, hidden=True)
def serve(detached: bool, launchd: bool) -> Json:
    """Run the daemon in the foreground."""
    from coordinatord.daemon.lifecycle import Daemon, tell_systemd

    layout, manager = Layout(locate()), os.environ.pop("NOTIFY_SOCKET", None)

    def ready() -> None:
        if detached:
            click.echo("{}")
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            return
        click.echo(f"Serving {layout.checkout} (pid {os.getpid()}).", err=True)
        if manager:
            tell_systemd(manager)

    try:
        Daemon(layout, ready).run()
    except Error as error:
        # launchd restarts a job after any exit status but 0, for ever, and that cannot cure these.
        if not (launchd and (error.status == USAGE or error.code == "already_running")):
            raise
        click.echo(explain(error), err=True)
    return {"message": "Stopped."}


@command("coordinatord stop")
def stop() -> Json:
    """Stop the daemon. Agents keep their worktrees, and the queue keeps its place."""
    return ensure_stopped(locate())


def ensure_stopped(place: Place) -> Json:
    import psutil

    if not (daemon := running(place)):
        return {"pid": None, "message": "No daemon is running."}
    deadline = time.monotonic() + STOP_SECONDS
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(daemon["pid"])
        process.send_signal(signal.SIGTERM)
        # It is not our child, and may stay a zombie for as long as its parent likes.
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise Error(
                    "not_stopped",
                    f"The daemon is still running after {STOP_SECONDS:.0f} s.",
                    f"Wait, or run `kill -9 {process.pid}`, which loses nothing.",
                )
            time.sleep(0.01)
    return {"pid": daemon["pid"], "message": "Stopped."}
