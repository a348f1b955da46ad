"""Checks that tasks can start and work can land, in the daemon's own environment if one runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import anyio
import click
import psutil

import agents_shim
import coordinatord
from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import REFUSED, VERSION, Error, Json
from agents_shim.text import redact
from coordinatord.cli import client
from coordinatord.cli.connect import claude_problem
from coordinatord.cli.daemon import running
from coordinatord.cli.stored_state import open_store
from coordinatord.config import Config, in_force
from coordinatord.daemon.diagnosis import OLDEST_CLAUDE, Check, examine, rehearse, version_check
from coordinatord.daemon.rehearsal import scratch_home
from coordinatord.git.commands import Git, forget_callers_repository
from coordinatord.system.layout import Layout
from coordinatord.views import terminal

OUTPUT_LINES = 15
_INDENT = 25
_RESTART = "coordinatord stop && coordinatord start"


def _lines(answer: Json) -> Iterator[str]:
    room = terminal.width() - _INDENT
    for check in answer["checks"]:
        first, *rest = terminal.wrap(check["text"], room)
        result = terminal.coloured(check["result"].ljust(7))
        yield f"{result}  {terminal.fit(check['name'], 14)}  {first}"
        if output := last_lines(check["output"]):
            rest += terminal.quote(output, 0, room)
        rest += terminal.wrap(f"→ {check['next']}", room) if check["next"] else []
        yield from (" " * _INDENT + line for line in rest)
    yield terminal.bold(_conclusion([check["result"] for check in answer["checks"]]))


def _conclusion(results: list[str]) -> str:
    if failed := results.count("failed"):
        return f"Not ready: {terminal.counted(failed, 'check')} failed."
    if warnings := results.count("warning"):
        return f"Not all clear: {terminal.counted(warnings, 'warning')}."
    return "All clear."


def last_lines(output: str) -> str:
    return "\n".join(output.splitlines()[-OUTPUT_LINES:])


def show_progress(step: str) -> None:
    click.echo(terminal.dim(terminal.fit(redact(step), terminal.width()).rstrip()), err=True)


@command("coordinatord doctor", render=lambda answer: "\n".join(_lines(answer)))
@click.option("--no-rehearse", is_flag=True, help="Do not run the set-up, generators and gates.")
def doctor(no_rehearse: bool) -> Json:
    """Check that tasks can start and that work can land."""
    layout, daemon = Layout(locate()), running(locate())
    forget_callers_repository()
    checks = [_daemon(daemon)]
    if daemon and checks[0].result != "failed":
        checks += _ask_daemon(rehearses=not no_rehearse)
    else:
        checks += anyio.run(_examine_here, layout, in_force.load(layout), not no_rehearse)
    if no_rehearse:
        checks += [Check("rehearsal", "warning", "skipped", "Leave out --no-rehearse.")]
    checks += [_state(layout), anyio.run(_claude, layout)]
    failed = any(check.result == "failed" for check in checks)
    return {"ok": not failed, "checks": [c._asdict() for c in checks], "exit": REFUSED * failed}


def _daemon(daemon: Json | None) -> Check:
    if not daemon:
        text = "not running, so no task can start; this shell was checked in its place"
        return Check("daemon", "failed", text, "coordinatord start")
    version, installed = daemon["version"], agents_shim.__version__
    if (version, daemon["protocol"]) != (installed, VERSION):
        text = f"version {version} is running, but {installed} is installed"
        return Check("daemon", "failed", text, _RESTART)
    with suppress(psutil.Error):
        if psutil.Process(daemon["pid"]).create_time() < _installed_at():
            return Check("daemon", "warning", "it is older than the installed files", _RESTART)
    return Check("daemon", "ok", f"version {version}, pid {daemon['pid']}")


def _installed_at() -> float:
    folders = (Path(package.__file__ or "").parent for package in (agents_shim, coordinatord))
    return max(file.stat().st_mtime for folder in folders for file in folder.rglob("*.py"))


def _ask_daemon(rehearses: bool) -> list[Check]:
    checks = client().call("doctor")["checks"]
    if rehearses:
        show_progress("Making a worktree, as for a new task")
        checks += client().call("try_worktree")["checks"]
        threading.Thread(target=_follow_rehearsal, daemon=True).start()
        checks += client().call("rehearse")["checks"]
    return [Check(**check) for check in checks]


def _follow_rehearsal() -> None:
    step = ""
    with suppress(Error):  # The rehearsal's own call reports it.
        while step := client().call("await_rehearsal_step", after=step)["step"]:
            show_progress(step)


async def _examine_here(layout: Layout, config: Config, rehearses: bool) -> list[Check]:
    checks = await examine(layout, config, Git(layout.checkout))
    try:
        if rehearses:
            async with scratch_home(layout, config) as home:
                checks += await rehearse(home, show_progress)
    except Error as error:
        checks.append(Check.of("rehearsal", "failed", error))
    return checks


def _state(layout: Layout) -> Check:
    """Check the state file from this process, since the daemon's cache could hide damage."""
    try:
        if layout.home_note.exists():
            open_store().check()
    except Error as error:
        return Check.of("state", "failed", error)
    return Check("state", "ok", "intact")


async def _claude(layout: Layout) -> Check:
    """Claude Code and its hooks run in the operator's environment, not in the daemon's."""
    problem = await claude_problem(layout)
    if problem and problem.code == "not_connected":
        return Check("Claude Code", "ok", "not connected", problem.next)
    if problem:
        return Check.of("Claude Code", "failed", problem)
    too_old = await version_check("Claude Code", "claude", OLDEST_CLAUDE, layout.checkout)
    return too_old or Check("Claude Code", "ok", "its hooks are installed, and run")
