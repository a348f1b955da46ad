"""The `report` command: what landed and what failed in a period."""

from __future__ import annotations

import re
import time
from pathlib import Path

import click

from agents_shim.console import command
from agents_shim.place import locate
from agents_shim.protocol import Json
from coordinatord.cli.current_status import current_status
from coordinatord.cli.stored_state import open_store
from coordinatord.system.layout import Layout
from coordinatord.views import report as view

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _seconds(context: click.Context, parameter: click.Parameter, text: str) -> float:
    part = r"(\d{1,9}(?:\.\d+)?) ?([smhdw]) ?"
    if not re.fullmatch(f"(?:{part})+", text.lower()):
        raise click.BadParameter("give a length of time, such as 90m, 12h or 2d.")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(part, text.lower()))


@command("coordinatord report --since 12h --html night.html", render=view.render)
@click.option(
    "--since",
    default="24h",
    show_default=True,
    callback=_seconds,
    metavar="TIME",
    help="How far back.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page with a timeline.",
)
def report(since: float, html: Path | None) -> Json:
    """Say what needs you, what landed, what failed and why, and what it cost."""
    store, now = open_store(), time.time()
    facts = view.report(store, current_status(), max(0.0, now - since), now)
    if not html:
        return facts
    from coordinatord.views import page

    html.write_text(page.render(store, facts, Layout(locate()).checkout.name), encoding="utf-8")
    return facts | {"html": str(html)}
