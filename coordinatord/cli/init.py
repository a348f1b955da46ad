"""Writes a first coordinator.toml."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence

import anyio
import click

from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import USAGE, Error, Json
from coordinatord import toolchains
from coordinatord.cli import detect
from coordinatord.config import SeriesSettings, Target
from coordinatord.git.commands import Git, forget_callers_repository
from coordinatord.system.layout import Layout
from coordinatord.toolchains.base import Project


@command('coordinatord init --gate "make test"')
@click.option("--gate", metavar="COMMAND", help="What must pass before anything lands.")
@click.option("--no-gate", is_flag=True, help="Land work without testing it.")
def init(gate: str | None, no_gate: bool) -> Json:
    """Look at this repository and write coordinator.toml."""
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
    return anyio.run(_init, layout, gate, no_gate)


async def _init(layout: Layout, gate: str | None, no_gate: bool) -> Json:
    git = Git(layout.checkout)
    if not await git.resolve("HEAD"):
        raise Error("no_commits", "This repository has no commits.", "Make a first commit.", USAGE)
    target, files = await detect.target(git), await git.files("HEAD")
    seen, setup = toolchains.propose_commands(Project(layout.checkout, files))
    gate = None if no_gate else gate or seen
    if not (gate or no_gate):
        raise Error(
            "no_gate",
            "No test command was found, and nothing lands untested unless you say so.",
            'coordinatord init --gate "COMMAND", or coordinatord init --no-gate',
            USAGE,
        )
    protected = detect.scripts(gate or "", files)
    counter, counted = detect.counter_file(layout.checkout, files)
    series = detect.series(files, counted)
    sections = _sections(target, gate, setup, protected, counter, series)
    layout.config.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    lines = [
        f"Work is {f'pushed to {target}' if target.remote else f'landed on your local {target}'}"
    ]
    lines[0] += f" once `{gate}` passes on it." if gate else " without any test."
    lines += [f"Each new worktree first runs `{setup}`."] if setup else []
    lines += [
        f"A change to {' or '.join(['coordinator.toml', *protected])} waits for your approval."
    ]
    lines += [
        f"Series {name} numbers the files in {', '.join(s.paths)}." for name, s in series.items()
    ]
    lines += [f"The queue keeps {counter} up to date."] if counter else []
    return {
        "path": str(layout.config),
        "remote": target.remote,
        "branch": target.branch,
        "gate": gate,
        "protected": protected,
        "counter": counter,
        "series": list(series),
        "message": f"Wrote {layout.config}.",
        "lines": lines,
        "next": "coordinatord start && coordinatord doctor",
    }


def _sections(
    target: Target,
    gate: str | None,
    setup: str | None,
    protected: Sequence[str],
    counter: str | None,
    series: Mapping[str, SeriesSettings],
) -> Iterator[str]:
    yield "# The rules of coordinatord for this repository. It reloads them when you save."
    if not gate:
        yield "gate = []  # Work lands untested. Replace this line with a [[gate]] table."
    yield (
        f'[target]\nremote = {_toml(target.remote)}  # "" lands on the local branch\n'
        f"branch = {_toml(target.branch)}"
    )
    if gate:
        yield f'[[gate]]  # Must pass on the tree that lands.\nname = "tests"\nrun = {_toml(gate)}'
    if protected:
        yield f"[queue]\nprotected = {_toml(protected)}  # Changes to these wait for your approval."
    if setup:
        yield f"[worktree]\nsetup = {_toml(setup)}  # Runs in each new worktree."
    if counter:
        yield f"[counter]\nfile = {_toml(counter)}"
    for name, each in series.items():
        form = f"\nformat = {_toml(each.format)}" if each.format else ""
        yield (
            f"[series.{name}]  # Agents write {name}-PENDING, or reserve a number.\n"
            f"paths = {_toml(each.paths)}{form}"
        )


def _toml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
