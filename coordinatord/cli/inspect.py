"""Commands that show the present and the past."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NoReturn

import click

from agents_shim.client import Client
from agents_shim.console import command, wants_json
from agents_shim.place import locate
from agents_shim.protocol import USAGE, Error, Json
from coordinatord.cli import client
from coordinatord.cli.current_status import current_status
from coordinatord.cli.stored_state import open_store, task_argument
from coordinatord.system.layout import Layout
from coordinatord.views import status as screen
from coordinatord.views import terminal

if TYPE_CHECKING:
    from coordinatord.store.records import LogEntry

FOLLOW_SECONDS = 60.0


def _render_status(answer: Json) -> str:
    return screen.render(answer, click.get_current_context().params["everything"])


@command("coordinatord status --watch", render=_render_status)
@click.option("--watch", is_flag=True, help="Keep the screen up to date until Ctrl-C.")
@click.option("--all", "everything", is_flag=True, help="List every row, however many.")
def status(watch: bool, everything: bool) -> Json:
    """Show what needs attention, the queue, the tasks and the counters."""
    if watch:
        _watch()
    return current_status()


def _watch() -> NoReturn:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console()
    if wants_json() or not console.is_terminal:
        raise Error("usage", "--watch needs a terminal.", "coordinatord log --follow", USAGE)
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            seen = open_store().entries.last_number()
            shown = terminal.clip(_render_status(current_status()), *console.size)
            live.update(Text.from_ansi(shown), refresh=True)
            time.sleep(0.25)
            # Woken by any news; otherwise only the ages need redrawing.
            with suppress(Error):
                client().call("await_entry", after=seen, timeout=2)


@command("coordinatord log --task intro --follow\ncoordinatord log --markdown > LOG.md")
@click.option("--task", help="Only this task's entries.")
@click.option("--follow", is_flag=True, help="Go on printing entries as they come.")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option("--verify", is_flag=True, help="Check the hash chain instead.")
def log(task: str | None, follow: bool, markdown: bool, verify: bool) -> Json:
    """Print the work log."""
    import msgspec

    from coordinatord.tasks.names import find_task
    from coordinatord.views import entries
    from coordinatord.worklog import chain

    store, cells = open_store(), terminal.width()
    if verify:
        return chain.verify(store)
    task_ids = (
        [each.id for each in store.tasks.named(find_task(store, task).name)] if task else None
    )
    if wants_json() and not follow:
        return {"entries": [msgspec.structs.asdict(e) for e in store.entries.after(0, task_ids)]}

    def pages() -> Iterator[list[LogEntry]]:
        seen = 0
        while True:
            end = store.entries.last_number()
            if page := list(islice(store.entries.after(seen, task_ids), 1000)):
                yield page
                seen = page[-1].seq
            elif not follow:
                return
            else:
                Client(locate()).call("await_entry", after=end, timeout=FOLLOW_SECONDS)

    def shown(entry: LogEntry) -> str:
        if wants_json():
            return json.dumps(msgspec.structs.asdict(entry))
        return entries.as_markdown(entry) if markdown else entries.as_text(entry, cells)

    if markdown:
        click.echo("# Work log\n")
    for page in pages():
        click.echo("\n".join(map(shown, page)))
    return {}


def _render_history(answer: Json) -> str:
    from coordinatord.views import task_history

    return task_history.render(answer) if answer else ""


@command("coordinatord show intro --follow", render=_render_history)
@task_argument
@click.option("--follow", is_flag=True, help="Follow its gates' output until it is decided.")
def show(task: str, follow: bool) -> Json:
    """Show a task's history, with its gate output and findings."""
    from coordinatord.tasks.names import find_task
    from coordinatord.views import task_history

    store, layout = open_store(), Layout(locate())
    found = find_task(store, task)
    if follow:
        for line in task_history.follow(
            store, layout, found, lambda: Client(locate()).call("ping")
        ):
            click.echo(line, err=wants_json())
        if not wants_json():
            return {}
    return task_history.gather(store, layout, found)


def _render_tickets(answer: Json) -> str:
    if "tickets" not in answer:
        return str(answer["message"])
    rows = [
        (
            t["ticket"],
            t["state"],
            t["task"] or "(no task)",
            terminal.clock(t["at"]),
            (t["commit"] or "")[:10],
        )
        for t in answer["tickets"]
    ]
    return "\n".join(terminal.table(rows, (16, 8, 22, 19), terminal.width())) or "No tickets yet."


@command("coordinatord tickets SP\ncoordinatord tickets --release SP-152", render=_render_tickets)
@click.argument("series", required=False)
@click.option("--release", metavar="TICKET", help="End an unused reservation.")
def tickets(series: str | None, release: str | None) -> Json:
    """List who holds which number, and what became of it."""
    import msgspec

    if release:
        return client().call("release", ticket=release)
    table = open_store().tickets
    found = table.of_series(series) if series else table.all()
    found.sort(key=lambda ticket: (ticket.series, ticket.number))
    return {"tickets": [msgspec.structs.asdict(ticket) for ticket in found]}
