"""A plan's order, its progress while it runs, and its summary."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from agents_shim.protocol import Json
from coordinatord.views import terminal
from coordinatord.views.terminal import bold, clock, coloured, counted, dim, plain, span

if TYPE_CHECKING:
    from coordinatord.plans.run_state import TaskProgress

OUTPUT_LINES = 10
_HEADINGS = ("task", "outcome", "ticket", "commit", "tries", "time", "cost")


def _state(row: Json) -> str:
    return str(row["outcome"] or row["stage"])


def _headline(row: Json) -> str:
    return str(row["message"]).partition("\n")[0]


def _dollars(cost: float | None) -> str:
    return "" if cost is None else f"${cost:.2f}"


@contextmanager
def progress(rows: Mapping[str, TaskProgress]) -> Iterator[Callable[[TaskProgress], None]]:
    """On a terminal, a table that stays up to date; elsewhere, a line for each change."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, began = Console(stderr=True), time.monotonic()

    def progress_table() -> Text:
        shown = sorted(
            map(asdict, list(rows.values())),
            key=lambda row: (bool(row["outcome"]), not row["path"]),
        )
        ended = sum(bool(row["outcome"]) for row in shown)
        title = f"{ended} of {len(shown)} ended after {span(time.monotonic() - began)}"
        cells = [(row["name"], _state(row), _dollars(row["cost"]), _headline(row)) for row in shown]
        lines = terminal.table(cells, (28, 9, 8), console.width)
        return Text.from_ansi("\n".join([bold(title), *lines]))

    def print_change(row: TaskProgress) -> None:
        facts, moment = asdict(row), clock(time.time(), "%H:%M:%S")
        line = f"{moment}  {row.name} [{_state(facts)}] {_headline(facts)}"
        with suppress(OSError):  # A closed stderr must not stop the run.
            click.echo(plain(line).rstrip(), err=True)

    if not console.is_terminal or console.is_dumb_terminal:
        yield print_change
        return
    with Live(console=console, get_renderable=progress_table, refresh_per_second=2, transient=True):
        yield lambda row: None


def render(answer: Json) -> str:
    lines = _order if "order" in answer else _summary
    return "\n".join(lines(answer, terminal.width()))


def render_repair(answer: Json) -> str:
    cells = terminal.width()
    lines = list(_summary(answer, cells)) if answer["tasks"] else [bold(answer["message"])]
    if answer["left_alone"]:
        lines.append(f"\n{bold('Left alone')}")
    for name, why in answer["left_alone"].items():
        lines += _indented(f"{name}: {why}", cells)
    return "\n".join(lines)


def _indented(text: str, cells: int) -> Iterable[str]:
    return (f"  {line}" for line in terminal.wrap(text, cells - 2))


def _order(answer: Json, cells: int) -> Iterator[str]:
    yield bold(plain(answer["message"]))
    for at, wave in enumerate(answer["order"], 1):
        yield from _indented(f"{at}. {', '.join(wave)}", cells)
    if answer["advice"]:
        yield f"\n{bold('Advice')}"
    for advice in answer["advice"]:
        yield from _indented(advice, cells)


def _summary(answer: Json, cells: int) -> Iterator[str]:
    rows = [
        (
            row["name"],
            row["outcome"],
            row["ticket"] or "",
            (row["commit"] or "")[:10],
            str(row["attempts"] or ""),
            span(row["seconds"]) if row["attempts"] else "",
            _dollars(row["cost"]),
            row["review"] or "",
        )
        for row in answer["tasks"]
    ]
    yield from terminal.table([(*_HEADINGS, ""), *rows], (24, 7, 14, 10, 5, 4, 8), cells)
    for row in answer["tasks"]:
        if row["outcome"] != "landed":
            yield from _why_not_landed(row, cells)
    wall, agents = answer["seconds"], answer["agent_seconds"]
    total = f" It cost {_dollars(answer['cost'])}." if answer["cost"] is not None else ""
    yield f"\n{bold(answer['message'])}{total}"
    ratio = f" ({agents / wall:.1f}×)" if agents and wall else ""
    yield f"Wall time {span(wall)}, against {span(agents)} of the agents' time{ratio}."
    if answer["next"]:
        yield f"To resume it: {plain(answer['next'])}"


def _why_not_landed(row: Json, cells: int) -> Iterator[str]:
    stage = f" at the {row['stage']} stage" if row["outcome"] == "failed" else ""
    tries = f", after {counted(row['attempts'], 'attempt')}" if stage and row["attempts"] else ""
    yield f"\n{bold(plain(row['name']))} {coloured(row['outcome'])}{stage}{tries}"
    message, _, output = row["message"].partition("\n")
    yield from _indented(message, cells)
    if output:
        yield from terminal.quote("\n".join(output.split("\n")[-OUTPUT_LINES:]), 2, cells)
    if row["path"]:
        yield f"  {dim('worktree')} {plain(row['path'])}"
        yield f"  → coordinatord show {plain(shlex.quote(row['name']))}"
