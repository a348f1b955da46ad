"""The operator's decisions."""

from __future__ import annotations

import click

from agents_shim.console import command
from agents_shim.protocol import NO_DAEMON, REFUSED, Error, Json
from coordinatord.cli import client
from coordinatord.cli.stored_state import task_argument, task_names


@command("coordinatord pause")
def pause() -> Json:
    """Stop gating and pushing; submissions still queue up."""
    return client().call("pause")


@command("coordinatord resume")
def resume() -> Json:
    """Unpause, retry at once what is blocked, and accept a rewound target."""
    return client().call("resume")


@command("coordinatord accept git-settings\ncoordinatord accept config")
@click.argument("what", type=click.Choice(["git-settings", "config"]))
def accept(what: str) -> Json:
    """Put in force the changed settings that `status` has named."""
    return client().call("accept", what=what)


@command("coordinatord approve intro@3f2a9c1\ncoordinatord approve intro faq")
@click.argument(
    "tasks", metavar="TASK[@COMMIT]...", nargs=-1, required=True, shell_complete=task_names
)
def approve(tasks: tuple[str, ...]) -> Json:
    """Let held submissions go on to the gates, each with the diff that it was held for."""
    if len(tasks) == 1:
        return client().call("approve", name=tasks[0])
    answers = []
    for task in tasks:
        try:
            answers.append(client().call("approve", name=task))
        except Error as error:
            if error.status == NO_DAEMON:
                raise
            answers.append(
                {
                    "task": task,
                    "error": error.as_json(),
                    "message": f"{error.message} Next: {error.next}",
                }
            )
    approved = sum("error" not in answer for answer in answers)
    return {
        "approvals": answers,
        "message": f"Approved {approved} of {len(tasks)}.",
        "lines": [f"{answer['task']}: {answer['message']}" for answer in answers],
        "exit": 0 if approved == len(tasks) else REFUSED,
    }


@command('coordinatord cancel intro --reason "Keep the old title"')
@task_argument
@click.option("--reason", help="What to tell the task's agent.")
def cancel(task: str, reason: str | None) -> Json:
    """Take a task's submission out of the queue; its work is kept."""
    return client().call("cancel", name=task, reason=reason)


@command("coordinatord bump hotfix")
@task_argument
def bump(task: str) -> Json:
    """Put a task first in the queue, until it has landed."""
    return client().call("bump", name=task)


@command("coordinatord revert intro\ncoordinatord revert intro@3f2a9c1")
@click.argument("task", metavar="TASK[@COMMIT]", shell_complete=task_names)
def revert(task: str) -> Json:
    """Take back what a task landed, through the gates."""
    return client().call("revert", name=task)


@command("coordinatord gc --dry-run")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
def gc(dry_run: bool) -> Json:
    """Remove finished work's worktrees, old gate logs and old refs."""
    return client().call("gc", dry_run=dry_run)
