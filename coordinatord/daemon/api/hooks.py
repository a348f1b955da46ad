"""What a client's hooks ask for: before a tool runs, and as an agent begins."""

from __future__ import annotations

import os
from pathlib import Path

from agents_shim.protocol import REFUSED, Error, Json
from agents_shim.rendering import say
from agents_shim.text import printable, quoted, some
from coordinatord.config import Config
from coordinatord.daemon.api.agent import describe
from coordinatord.daemon.api.base import Call, Word, operation
from coordinatord.guard.programs import Write
from coordinatord.guard.rules import Guard
from coordinatord.store.records import Task

BRIEFING_WORDS = 280
OPENING_WORDS = "You are working on the task"
_RULES = """\
Other agents work on this repository at the same time, and a daemon lands everyone's work on \
{target}. Change files only in your worktree. Never push, use `git stash`, or leave your branch.

Commands (also MCP tools; use those if a sandbox blocks the command):"""
_COMMANDS = {
    "context": '`agents-shim context "QUESTION"` finds the relevant files, and who else is '
    "changing them.",
    "evidence": '`agents-shim evidence "TEXT" --source FILE:LINE`, or `--run "COMMAND"`, adds to '
    "the work log.",
    "ask": '`agents-shim ask "QUESTION"` consults a stronger model.',
    "check": "`agents-shim check` runs the whole suite, in turn with others. Run only single "
    "tests yourself.",
    "sync": "`agents-shim sync` merges in what others have landed.",
    "status": "`agents-shim status` shows where you stand.",
}
_SUBMIT = """\
When the work is done, commit it and run `agents-shim submit --wait -m "COMMIT MESSAGE"`, \
which tests and lands it. \
If it is rejected, do as the answer says and submit again. If it is held, tell the user."""
_READ_ONLY = "This task is read-only: record your findings as evidence. Nothing can be submitted."


@operation("guard")
async def guard(
    call: Call, folder: Word, command: str = "", file: Word | None = None, subagent: Word = ""
) -> Json:
    """Answer with the refusal or the warning, if any. An error means that nothing was checked."""
    daemon, task = call.daemon, call.task
    rules = Guard(
        task.name,
        Path(task.path),
        daemon.layout.checkout,
        daemon.home.folder,
        daemon.layout.state,
        daemon.config.target.branch,
    )
    try:
        if file:
            rules.check_write(Write(os.path.join(folder, os.path.expanduser(file))))
        rules.check_script(command, folder)
    except Error as error:
        if error.status != REFUSED:
            raise
        return {"refusal": error.as_json()}
    daemon.forecast.note_activity(task)
    # A warning is given once, so it must not go to a subagent that only helps in this task.
    is_own = not subagent or task.name == f"agent-{subagent}"
    warning = daemon.forecast.new_warning(task) if is_own else None
    return {"refusal": None, "warning": warning and say(warning)}


@operation("briefing")
async def briefing(call: Call) -> Json:
    task, about = call.task, describe(call.daemon, call.task)
    first, last = about["env"]["COORDINATORD_PORT"], about["env"]["COORDINATORD_PORT_LAST"]
    lines = [
        f'{OPENING_WORDS} "{task.name}", in {printable(task.path)}.',
        *_about_tickets(call, task),
        f"Your ports are {first} ($COORDINATORD_PORT) to {last}.",
        _RULES.format(target=about["target"]),
        *_commands(call.daemon.config, task),
        "",
        _READ_ONLY if task.read_only else _SUBMIT,
    ]
    if task.spec:
        room = BRIEFING_WORDS - len(" ".join(lines).split())
        spec = quoted(task.spec)
        fits = len(spec.split()) < room and len(spec) < 10 * room
        lines += [f"\nSpec:\n{spec}" if fits else "\nRead its spec: `agents-shim status --json`."]
    return {"text": "\n".join(lines)}


def _commands(config: Config, task: Task) -> list[str]:
    """Offer only the commands that would work for this task, with these settings."""
    is_set_up = {"ask": config.roles.advisors, "check": config.all_gates and not task.read_only}
    return [f"- {text}" for name, text in _COMMANDS.items() if is_set_up.get(name, True)]


def _about_tickets(call: Call, task: Task) -> list[str]:
    held = call.daemon.store.tickets.reserved_by(task.id)
    if held:
        return [f"Your ticket is {some(each.ticket for each in held)}."]
    if task.read_only or not (catalogue := call.daemon.allocator.catalogue):
        return []
    name, series = next(iter(catalogue.items()))
    return [
        f"You have no ticket yet. Never choose a number in the series {some(catalogue, 10)}: "
        f"write {series.placeholder}, which is numbered at landing, "
        f"or reserve one with `agents-shim ticket {name}`."
    ]
