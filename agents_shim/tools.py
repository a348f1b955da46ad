"""The agents' commands as MCP tools."""

import os
from collections.abc import Callable
from typing import Annotated, Any

import anyio.to_thread
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent
from pydantic import Field

from agents_shim import __version__, actions
from agents_shim.client import Client
from agents_shim.hooks import SERVER
from agents_shim.launch import vendor
from agents_shim.place import locate
from agents_shim.protocol import REFUSED, WAIT_SECONDS, Error, Json
from agents_shim.rendering import explain, say

INSTRUCTIONS = """\
Several agents work on this repository, and a daemon lands their work. Call `status` first. In a \
task, change files only in its worktree, commit, and call `submit`; never push or use git stash. \
Outside one, call `start` only if you are asked to work as a task. Where an answer says \
`agents-shim NAME`, the tool NAME does the same."""
Worktree = Annotated[
    str, Field(description="The task's path, as `start` gave it, if you were not launched in it.")
]
Seconds = Annotated[float, Field(ge=0, le=WAIT_SECONDS, description="Seconds to wait at most.")]

server = MCPServer(SERVER, instructions=INSTRUCTIONS, version=__version__, log_level="WARNING")
_launched_in = os.getcwd()


def serve() -> None:
    # A task cannot be finished while a process has its worktree as the current folder.
    os.chdir("/")
    server.run()


async def _run_action(worktree: str, action: Callable[[Client], Json]) -> CallToolResult:
    try:
        client = Client(locate(os.path.join(_launched_in, worktree)))
        answer = await anyio.to_thread.run_sync(action, client, abandon_on_cancel=True)
    except Error as error:
        return CallToolResult(content=[TextContent(text=explain(error))], is_error=True)
    return CallToolResult(
        content=[TextContent(text=say(answer))], is_error=answer.get("exit") == REFUSED
    )


async def _call_daemon(worktree: str, op: str, /, **args: object) -> CallToolResult:
    return await _run_action(worktree, lambda client: client.call(op, **args))


@server.tool()
async def start(
    name: str,
    ticket: Annotated[str | None, Field(description="A series to reserve a number in.")] = None,
    spec: Annotated[str | None, Field(description="What to do; reviewers read it.")] = None,
    read_only: bool = False,
    from_task: Annotated[
        str | None, Field(description="A task whose unlanded commits to build on, and land after.")
    ] = None,
    worktree: Worktree = "",
) -> CallToolResult:
    """Start a task in a worktree of its own, or resume it. Pass its path to the other tools."""
    return await _run_action(
        worktree, lambda client: actions.start(client, name, ticket, spec, read_only, from_task)
    )


@server.tool()
async def status(worktree: Worktree = "") -> CallToolResult:
    """Show this task and its spec, or list the tasks when outside one."""

    def status_with_spec(client: Client) -> Json:
        answer = client.call("task_status")
        if spec := answer.get("spec"):
            answer["lines"] += [f"spec: {line}" for line in spec.splitlines()]
        return answer

    return await _run_action(worktree, status_with_spec)


@server.tool()
async def ticket(series: str, worktree: Worktree = "") -> CallToolResult:
    """Reserve the next number of a series. Never choose a number yourself."""
    return await _call_daemon(worktree, "ticket", series=series)


@server.tool()
async def evidence(text: str, source: str, worktree: Worktree = "") -> CallToolResult:
    """Add a statement to the work log, with its source: FILE:LINE, a commit or a URL."""
    return await _run_action(worktree, lambda client: actions.evidence(client, text, source, None))


# This is a separate tool, so that a user can allow `evidence` without allowing shell commands.
@server.tool()
async def evidence_run(
    command: str,
    text: str | None = None,
    timeout: Seconds = actions.RUN_SECONDS,
    worktree: Worktree = "",
) -> CallToolResult:
    """Run a shell command in the task's worktree, and add how it ended to the work log."""
    return await _run_action(
        worktree,
        lambda client: actions.evidence(
            client, text, None, command, timeout, client.place.worktree
        ),
    )


@server.tool()
async def context(query: str, worktree: Worktree = "") -> CallToolResult:
    """Find the files that matter to a question, and who else is changing them."""
    return await _call_daemon(worktree, "context", query=query)


@server.tool()
async def ask(question: str, topic: str | None = None, worktree: Worktree = "") -> CallToolResult:
    """Ask a stronger model, which sees this task's spec and diff. A topic picks the advisor."""
    return await _call_daemon(worktree, "ask", question=question, topic=topic)


@server.tool()
async def sync(worktree: Worktree = "") -> CallToolResult:
    """Merge the target into this task's branch. Conflicts are left to resolve and commit."""
    return await _call_daemon(worktree, "sync")


@server.tool()
async def check(timeout: Seconds = WAIT_SECONDS, worktree: Worktree = "") -> CallToolResult:
    """Run the gates on what this task would land, without landing it."""
    return await _run_action(worktree, lambda client: actions.check(client, timeout))


@server.tool()
async def submit(
    request: Context[Any, Any],
    message: Annotated[str | None, Field(description="The commit message to land with.")] = None,
    wait: bool = True,
    timeout: Seconds = WAIT_SECONDS,
    worktree: Worktree = "",
) -> CallToolResult:
    """Hand this task's commits to the queue, which tests and lands them. Commit first."""
    caller = request.session.client_params

    def attach_and_submit(client: Client) -> Json:
        # The choice of reviewer depends on the writer's vendor. Not every client has hooks that
        # report the vendor, so report it here.
        client.call("attach", vendor=vendor(caller.client_info.name) if caller else None)
        submitted = actions.enqueue(client, message)
        return actions.wait_for_news(client, timeout, submitted) if wait else submitted

    return await _run_action(worktree, attach_and_submit)


@server.tool()
async def wait(timeout: Seconds = WAIT_SECONDS, worktree: Worktree = "") -> CallToolResult:
    """Wait for the outcome of this task's last submission, or for a failure that is suspected."""
    return await _run_action(worktree, lambda client: actions.wait_for_news(client, timeout))


@server.tool()
async def dispute(finding: int, reason: str, worktree: Worktree = "") -> CallToolResult:
    """Contest a review finding, by its number; the operator decides."""
    return await _call_daemon(worktree, "dispute", finding=finding, reason=reason)


@server.tool()
async def finish(
    name: str | None = None, force: bool = False, worktree: Worktree = ""
) -> CallToolResult:
    """End a task and remove its worktree. With force, unlanded work is first saved under a ref."""
    return await _run_action(worktree, lambda client: actions.finish(client, name, force))
