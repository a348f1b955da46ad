"""Runs the daemon under the user's service manager: systemd, or launchd on macOS."""

from __future__ import annotations

import json
import os
import plistlib
import shlex
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import click

from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import Error, Json
from coordinatord.cli.daemon import SERVE, ensure_running, ensure_stopped
from coordinatord.config import in_force
from coordinatord.system import processes
from coordinatord.system.layout import Layout

TEMPLATE = "coordinatord@.service"
Commands = list[list[str]]


@dataclass(frozen=True)
class Service:
    name: str
    own_file: Path
    files: dict[Path, bytes]
    load: Commands
    start: Commands
    unload: Commands


def systemd(layout: Layout) -> Service:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    unit, systemctl = f"coordinatord@{layout.name}.service", ["systemctl", "--user"]

    def quoted(word: str) -> str:
        return json.dumps(word, ensure_ascii=False).replace("%", "%%")

    drop_in = folder / f"{unit}.d/repository.conf"
    settings = [
        "[Service]",
        f"WorkingDirectory={str(layout.checkout).replace('%', '%%')}",
        f"Environment={quoted('PATH=' + os.environ['PATH'])}",
        "ExecStart=",
        # The colon keeps systemd from reading a $ as a variable.
        f"ExecStart={' '.join(map(quoted, [':' + SERVE[0], *SERVE[1:]]))}",
    ]
    files = {
        folder / TEMPLATE: Path(__file__).with_name(TEMPLATE).read_bytes(),
        drop_in: os.fsencode("\n".join(settings) + "\n"),
    }
    load = [[*systemctl, "daemon-reload"], [*systemctl, "enable", unit]]
    start, unload = [*systemctl, "restart", unit], [*systemctl, "disable", "--now", unit]
    return Service(unit, drop_in, files, load, [start], [unload])


def launchd(layout: Layout) -> Service:
    label, domain = f"coordinatord.{layout.name}", f"gui/{os.getuid()}"
    plist = Path.home() / f"Library/LaunchAgents/{label}.plist"
    agent = {
        "Label": label,
        "ProgramArguments": list(SERVE),
        "WorkingDirectory": str(layout.checkout),
        "EnvironmentVariables": {"PATH": os.environ["PATH"]},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "StandardErrorPath": str(layout.crash_log),
    }
    start = ["launchctl", "bootstrap", domain, str(plist)]
    unload = ["launchctl", "bootout", f"{domain}/{label}"]
    return Service(label, plist, {plist: plistlib.dumps(agent)}, [], [start], [unload])


def _run(commands: Commands) -> str | None:
    """Run these in order, and return what went wrong with the first that fails."""
    for argv in commands:
        done = anyio.run(partial(processes.run, argv, Path.home(), timeout=150))
        if not done.ok:
            return f"`{shlex.join(argv)}` {done.ending}.\n{done.tail}"
    return None


@command("coordinatord service install\ncoordinatord service uninstall")
@click.argument("action", type=click.Choice(["install", "uninstall"]))
def service(action: str) -> Json:
    """Keep this repository's daemon running under systemd or launchd."""
    place = locate()
    layout = Layout(place)
    unit = (launchd if sys.platform == "darwin" else systemd)(layout)
    answer = {"service": unit.name, "files": [str(path) for path in unit.files]}
    installed = unit.own_file.exists()
    trouble = _run(unit.unload) if installed else None
    if action == "uninstall":
        unit.own_file.unlink(missing_ok=True)
        message = f"Removed {unit.name}." if installed else "No service is installed."
        return answer | {"message": message, "output": trouble}
    in_force.load(layout)
    layout.prepare()
    for path, content in unit.files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    # A daemon that was started by hand holds the lock. Stop it only after the unit has loaded.
    if not (trouble := _run(unit.load)):
        was_running = ensure_stopped(place)["pid"]
        if (trouble := _run(unit.start)) and was_running:
            ensure_running(place)
    if trouble:
        raise Error(
            "service_failed",
            f"Wrote {unit.own_file}, but {trouble}",
            "Run this again in a login session, or use `coordinatord start`.",
        )
    linger = "To keep it running after you log out: loginctl enable-linger"
    return answer | {
        "message": f"Installed and started {unit.name}, with your current PATH.",
        "next": None if sys.platform == "darwin" else linger,
    }
