"""Reads the state file directly, which needs no daemon and never holds one up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from agents_shim.place import locate
from agents_shim.protocol import Error
from coordinatord.system.layout import Layout

if TYPE_CHECKING:
    from coordinatord.store.database import Store


def open_store() -> Store:
    from coordinatord.store.database import Store

    return Store(Layout(locate()).database)


def task_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        return [t.name for t in open_store().tasks.live() if t.name.startswith(start)]
    except Error:
        return []


task_argument = click.argument("task", shell_complete=task_names)
