"""The agents' command line."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

import click

from agents_shim import actions
from agents_shim.client import Client
from agents_shim.console import SECONDS, Program, command
from agents_shim.place import locate
from agents_shim.protocol import WAIT_SECONDS, Json

timeout_option = click.option(
    "--timeout",
    type=SECONDS,
    default=WAIT_SECONDS,
    metavar="SECONDS",
    help="Stop waiting after this long, with exit status 4.  [default: one hour]",
)


def task_options(function: Callable[..., Json]) -> Callable[..., Json]:
    for option in (
        click.option(
            "--read-only", is_flag=True, help="The task can give evidence but not submit."
        ),
        click.option(
            "--from",
            "from_task",
            metavar="TASK",
            help="Build on that task's unlanded commits, and land after it.",
        ),
        click.option("--spec", help="What the task is to do; reviewers read it."),
        click.option("--ticket", "series", metavar="SERIES", help="Reserve a number for the task."),
    ):
        function = option(function)
    return function


def client() -> Client:
    return Client(locate())


@command('agents-shim start intro --ticket SP --spec "Write the introduction"')
@click.argument("name")
@task_options
def start(name: str, **options: Any) -> Json:
    """Start a task in a worktree of its own, or resume it."""
    return actions.start(client(), name, **options)


@command("agents-shim ticket SP")
@click.argument("series")
def ticket(series: str) -> Json:
    """Reserve the next number of a series."""
    return client().call("ticket", series=series)


@command(
    'agents-shim evidence "The parser drops BOMs" --source src/read.py:40\n'
    'agents-shim evidence --run "pytest -q"'
)
@click.argument("text", required=False)
@click.option("--source", metavar="REF", help="A file and line, a commit, a URL or a command.")
@click.option("--run", metavar="COMMAND", help="Run this, and record how it ended.")
@click.option(
    "--timeout",
    type=SECONDS,
    default=actions.RUN_SECONDS,
    metavar="SECONDS",
    show_default=True,
    help="End the command after this long.",
)
def evidence(text: str | None, source: str | None, run: str | None, timeout: float) -> Json:
    """Add a statement and its source to the work log."""
    return actions.evidence(client(), text, source, run, timeout)


@command('agents-shim submit --wait -m "Add the introduction"')
@click.option(
    "-m",
    "--message",
    "paragraphs",
    multiple=True,
    help="The message to land with. Repeat it for more paragraphs.",
)
@click.option("--wait", is_flag=True, help="Wait for the outcome.")
@timeout_option
def submit(paragraphs: tuple[str, ...], wait: bool, timeout: float) -> Json:
    """Hand this task's commits to the queue."""
    return actions.submit(client(), wait, timeout, "\n\n".join(paragraphs) if paragraphs else None)


@command("agents-shim wait --timeout 300")
@timeout_option
def wait(timeout: float) -> Json:
    """Wait for the outcome of this task's last submission."""
    return actions.wait_for_outcome(client(), timeout)


@command("agents-shim check")
@timeout_option
def check(timeout: float) -> Json:
    """Gate what this task would land, without landing it."""
    return actions.check(client(), timeout)


@command("agents-shim sync")
def sync() -> Json:
    """Merge the target into this task's branch."""
    return client().call("sync")


@command("agents-shim status")
def status() -> Json:
    """Show this task, or list the tasks when outside one."""
    return client().call("task_status")


@command("agents-shim finish\nagents-shim finish intro --force")
@click.argument("name", required=False)
@click.option("--force", is_flag=True, help="Save unlanded work under a ref, then finish.")
def finish(name: str | None, force: bool) -> Json:
    """End a task and remove its worktree."""
    return actions.finish(client(), name, force)


@command('agents-shim context "where are tickets reserved"')
@click.argument("query")
def context(query: str) -> Json:
    """Find the files that matter to a question, and who else is changing them."""
    return client().call("context", query=query)


@command('agents-shim ask "Is a lock needed here?" --topic concurrency')
@click.argument("question")
@click.option("--topic", metavar="NAME", help="Ask the advisor that is best at this.")
def ask(question: str, topic: str | None) -> Json:
    """Ask a stronger model, which sees this task's spec and diff."""
    return client().call("ask", question=question, topic=topic)


@command('agents-shim dispute 2 "The caller has already checked this"')
@click.argument("finding", type=click.IntRange(1))
@click.argument("reason")
def dispute(finding: int, reason: str) -> Json:
    """Contest a review finding, by its number; the operator decides."""
    return client().call("dispute", finding=finding, reason=reason)


@command("agents-shim exec intro --ticket SP -- codex --no-daemon", name="exec")
@click.argument("name")
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@task_options
def exec_(name: str, argv: tuple[str, ...], **options: Any) -> Json:
    """Start or resume a task, and run any client in its worktree."""
    from agents_shim.launch import become

    become(argv, lambda: actions.start(client(), name, **options))


@command("agents-shim mcp")
def mcp() -> Json:
    """Offer these commands as MCP tools, on stdin and stdout."""
    # The SDK's import makes many objects and no garbage, and collecting would slow it by a quarter.
    gc.disable()
    from agents_shim.tools import serve

    gc.freeze()
    gc.enable()
    serve()
    return {}


program = Program(
    "agents-shim",
    "Work on a task, and hand evidence and finished branches to the coordinator.",
    {
        __name__: "start status ticket evidence context ask "
        "sync check submit wait dispute finish exec mcp"
    },
)
