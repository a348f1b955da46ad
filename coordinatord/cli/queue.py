"""The operator's decisions."""

from __future__ import annotations

import click

from agents_shim.console import command
from agents_shim.protocol import Json
from coordinatord.cli import client
from coordinatord.cli.stored_state import task_argument


@command("coordinatord pause")
def pause() -> Json:
    """Stop gating and pushing; submissions still queue up."""
    return client().call("pause")


@command("coordinatord resume")
def resume() -> Json:
    """Unpause, retry at once what is blocked, and accept a rewound target."""
    return client().call("resume")


@command("coordinatord approve intro")
@task_argument
def approve(task: str) -> Json:
    """Let a held submission go on to the gates, for that commit only."""
    return client().call("approve", name=task)


@command("coordinatord cancel intro")
@task_argument
def cancel(task: str) -> Json:
    """Take a task's submission out of the queue; its work is kept."""
    return client().call("cancel", name=task)


@command("coordinatord gc --dry-run")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
def gc(dry_run: bool) -> Json:
    """Remove finished work's worktrees, old gate logs and old refs."""
    return client().call("gc", dry_run=dry_run)
