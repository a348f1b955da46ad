"""Installs the daemon under the user's service manager, and removes it again."""

from __future__ import annotations

from contextlib import suppress

import click

from agents_shim.console import command
from agents_shim.place import Place, locate
from agents_shim.protocol import Error, Json
from coordinatord.cli.daemon import ensure_running, ensure_stopped, running
from coordinatord.cli.service_managers import ManagerFailed, Service, service_of
from coordinatord.config import in_force
from coordinatord.system.layout import Layout


@command("coordinatord service install\ncoordinatord service uninstall")
@click.argument("action", type=click.Choice(["install", "uninstall"]))
def service(action: str) -> Json:
    """Keep this repository's daemon running under systemd or launchd."""
    place = locate()
    unit = service_of(Layout(place))
    answer = {"service": unit.name, "files": [str(path) for path in unit.files()]}
    if action == "install":
        _install(unit, place)
        message = f"Installed and started {unit.name}, with your current PATH."
        return answer | {"message": message, "next": unit.advice}
    if not unit.is_installed:
        return answer | {"message": "No service is installed.", "output": None}
    return answer | {"message": f"Removed {unit.name}.", "output": _remove(unit)}


def _install(unit: Service, place: Place) -> None:
    layout = Layout(place)
    in_force.load(layout)
    layout.prepare()
    was_running = bool(running(place))
    if unit.is_installed:
        with suppress(ManagerFailed):  # It may not be loaded.
            unit.unload()
    for path, content in unit.files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    try:
        unit.enable()
        # A daemon that was started by hand holds the lock. Stop it only after the unit has loaded.
        ensure_stopped(place)
        unit.start()
    except ManagerFailed as failure:
        # Left in place, a service that cannot start would be tried again and again.
        _remove(unit)
        if was_running:
            ensure_running(place)
        raise Error(
            failure.code,
            f"The service was not installed: {failure.message}",
            f"{failure.next} `coordinatord start` works without a service.",
        ) from None


def _remove(unit: Service) -> str | None:
    """Return the manager's complaint, if any. The file is removed in either case."""
    complaint = None
    try:
        unit.unload()
    except ManagerFailed as failure:
        complaint = failure.message
    unit.own_file.unlink(missing_ok=True)
    return complaint
