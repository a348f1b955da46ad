"""Writes a first coordinator.toml."""

from __future__ import annotations

from functools import partial

import anyio
import click
from msgspec.structs import replace

from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import USAGE, Error, Json
from coordinatord.cli import detect
from coordinatord.cli.doctor import last_lines, show_progress
from coordinatord.cli.first_settings import MAX_LEFT_OUT_SHOWN, FirstSettings, describe
from coordinatord.cli.selection import TimeLimit, rehearse_and_select, without_rehearsal
from coordinatord.config import Config
from coordinatord.daemon.protection import ask_protection, is_on_a_server
from coordinatord.daemon.rehearsal import scratch_home
from coordinatord.git.commands import Git, forget_callers_repository
from coordinatord.system.layout import Layout
from coordinatord.toolchains.base import Project
from coordinatord.toolchains.proposal import TESTS, Proposal
from coordinatord.toolchains.proposal.checks import LeftOut

# With the clean-up after it, `init` then takes at most five minutes.
REHEARSAL_SECONDS = 270


@command('coordinatord init\ncoordinatord init --gate "make test"')
@click.option("--gate", metavar="COMMAND", help="What must pass before anything lands.")
@click.option("--no-gate", is_flag=True, help="Land work without testing it.")
@click.option("--no-rehearse", is_flag=True, help="Run none of the project's commands.")
@click.option(
    "--time-limit",
    type=click.IntRange(min=1),
    default=REHEARSAL_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="Stop trying commands after this long.",
)
def init(gate: str | None, no_gate: bool, no_rehearse: bool, time_limit: int) -> Json:
    """Read this repository, try its checks on the target, and write coordinator.toml."""
    layout = Layout(locate())
    if gate is not None and (no_gate or not gate.strip()):
        raise Error(
            "usage", "Give --gate a command, or give --no-gate.", "coordinatord init -h", USAGE
        )
    if layout.config.exists():
        raise Error(
            "already_initialised",
            f"{layout.config} exists.",
            "Edit it, or run `coordinatord start`.",
        )
    forget_callers_repository()
    draft = anyio.run(_draft, layout, gate, no_gate, None if no_rehearse else time_limit)
    with layout.config.open("x", encoding="utf-8") as file:
        file.write(draft.as_toml())
    return _answer(layout, draft)


async def _draft(
    layout: Layout, gate: str | None, no_gate: bool, seconds: int | None
) -> FirstSettings:
    """`seconds` is the time for the rehearsal, or None for no rehearsal."""
    git, limit = Git(layout.checkout), TimeLimit(seconds or 0)
    if not await git.resolve("HEAD"):
        raise Error("no_commits", "This repository has no commits.", "Make a first commit.", USAGE)
    target, files = await detect.target(git), await git.files("HEAD")
    counter, counted = detect.counter_file(layout.checkout, files)
    propose = partial(
        Proposal, branch=target.branch, gate=gate, no_gate=no_gate, not_generated=[counter or ""]
    )
    proposal = propose(Project(layout.checkout, files))
    if not (proposal.choices or no_gate):
        raise _no_gate(proposal.left_out)
    draft = without_rehearsal(proposal, target)
    try:
        if seconds and (draft.gates or draft.setup or proposal.guesses):
            async with scratch_home(layout, Config(gate=(), target=target)) as home:
                draft = await rehearse_and_select(propose, home, show_progress, limit)
            if home.room.tip.commit != await git.resolve("HEAD"):
                draft.notes.append(f"The checks were read and tried on {target}, not on your HEAD.")
    except Error as error:
        draft.notes.append(f"Nothing was rehearsed: {error.message}")
    if not (draft.gates or no_gate):
        raise _no_gate(draft.left_out)
    if draft.gates and all(each.name != TESTS for each in draft.gates):
        draft.notes.append("No gate runs the tests. Add a [[gate]] for any that can pass here.")
    draft.protected = detect.scripts(draft.main_gate or "", files)
    draft.counter, draft.series = counter, detect.series(files, counted)
    await _choose_route(git, draft)
    return draft


async def _choose_route(git: Git, draft: FirstSettings) -> None:
    protection = await ask_protection(git, draft.target)
    if protection and protection.needs_pull_requests:
        method = next(iter(protection.merge_methods), None)
        draft.target = replace(draft.target, route="pull-request", merge_method=method)
    elif not protection and await is_on_a_server(git, draft.target):
        draft.notes.append(
            f"The forge did not say whether {draft.target} is protected. "
            'If it is, put route = "pull-request" under [target].'
        )


def _no_gate(left_out: list[LeftOut]) -> Error:
    cause = "No test command was found, and nothing lands untested unless you say so."
    return Error(
        "no_gate",
        "\n".join([cause, *(f"Left out {describe(e)}" for e in left_out[:MAX_LEFT_OUT_SHOWN])]),
        'coordinatord init --gate "COMMAND", or coordinatord init --no-gate',
        USAGE,
    )


def _answer(layout: Layout, draft: FirstSettings) -> Json:
    """A failed rehearsal is no failure of `init`: the file is written, and can be corrected."""
    failure = next(iter(draft.failures.values()), None)
    step = "coordinatord start && coordinatord doctor"
    return {
        "path": str(layout.config),
        "remote": draft.target.remote,
        "branch": draft.target.branch,
        "route": draft.target.route,
        "gate": draft.main_gate,
        "gates": {gate.name: gate.run for gate in draft.gates},
        "setup": draft.setup,
        "generated": [path for each in draft.generated for path in each.paths],
        "protected": draft.protected,
        "counter": draft.counter,
        "series": list(draft.series),
        "left_out": [each._asdict() for each in draft.left_out],
        "unproven": draft.unproven,
        "failed": list(draft.failures),
        "message": f"Wrote {layout.config}{', but the rehearsal failed' if failure else ''}.",
        "lines": list(draft.summary()),
        "output": last_lines(failure.output) if failure else None,
        "next": f"{failure.next} Then: {step}" if failure else step,
    }
