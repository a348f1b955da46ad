"""Claude Code's hooks: relays each event to the daemon, and its answer back.

This runs before every command and edit, so that path imports next to nothing.
"""

from __future__ import annotations

import json
import os
import sys

from agents_shim.client import Client
from agents_shim.place import TASK_PREFIX, locate
from agents_shim.protocol import STATE_FOLDER, Error, Json

SERVER = "coordinatord"
# The one exit status at which Claude Code holds back and shows stderr.
BLOCK = 2
RESTART_SECONDS = 2.0
ANSWER_SECONDS = 15.0


def _task(event: Json) -> Client | None:
    """Find the task by the agent's folder or, if it has wandered off, by its session's."""
    for folder in (event["cwd"], os.environ.get("CLAUDE_PROJECT_DIR", "")):
        if TASK_PREFIX in folder and os.path.isdir(folder) and (place := locate(folder)).is_task:
            return Client(place, RESTART_SECONDS, ANSWER_SECONDS)
    return None


def _reply(event: Json, **fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], **fields}}


def _block(error: Error) -> None:
    from agents_shim.rendering import explain

    print(explain(error), file=sys.stderr)
    sys.exit(BLOCK)


def _before_tool(event: Json, task: Client) -> Json:
    given, folder, reply = event["tool_input"], event["cwd"], _reply(event)
    command, file = given.get("command"), given.get("file_path") or given.get("notebook_path")
    stamp = {}
    if event["tool_name"].startswith(f"mcp__{SERVER}__"):
        # Subagents share their parent's MCP server, which cannot tell by itself who calls.
        folder = task.place.worktree
        stamp = {"updatedInput": given | {"worktree": folder}}
    try:
        if command or file:
            answer = task.call("guard", folder=folder, command=command or "", file=file)
            if answer["refusal"]:
                _block(Error(**answer["refusal"]))
    except Error as error:
        reply = _announce(event, error)
    reply["hookSpecificOutput"] |= stamp
    return reply


def _is_guest(event: Json, task: Client) -> bool:
    """Whether this is a subagent in its parent's worktree, whose task is not its affair."""
    return "agent_id" in event and task.call("task")["task"] != f"agent-{event['agent_id']}"


def _begin(event: Json, task: Client) -> Json:
    if _is_guest(event, task):
        return {}
    pid = int(os.environ.get("CLAUDE_PID") or os.getppid())
    transcript = event["transcript_path"]
    if "agent_id" in event:
        transcript = (
            f"{transcript.removesuffix('.jsonl')}/subagents/agent-{event['agent_id']}.jsonl"
        )
    task.call("attach", pid=pid, vendor="anthropic", transcript=transcript)
    return _reply(event, additionalContext=task.call("briefing")["text"])


def _stop(event: Json, task: Client) -> Json:
    from agents_shim.rendering import say

    if _is_guest(event, task):
        return {}
    reason = say(task.call("reminder", again=event["stop_hook_active"]))
    return {"decision": "block", "reason": reason} if reason else {}


def _announce(event: Json, error: Error) -> Json:
    """Without an answer the agent works on, but neither it nor its user is left to guess."""
    from agents_shim.rendering import say

    cause = f"coordinatord is not guarding this agent. {error.message}"
    text = say({"message": cause, "next": error.next})
    if event["hook_event_name"].endswith("Stop"):
        return {"systemMessage": text}
    advice = "Change files only in your own worktree, and do not push or stash."
    return {"systemMessage": text} | _reply(event, additionalContext=f"{text}\n{advice}")


def _in_task(event: Json) -> Json:
    name = event["hook_event_name"]
    try:
        if not (task := _task(event)):
            return {}
        if name == "PreToolUse":
            return _before_tool(event, task)
        return _stop(event, task) if name.endswith("Stop") else _begin(event, task)
    except Error as error:
        return _announce(event, error)


def _worktree(event: Json) -> None:
    from pathlib import Path

    from agents_shim import actions

    try:
        if event["hook_event_name"] == "WorktreeCreate":
            # From a bare repository's worktree, the folder given is the bare repository.
            note = os.path.join(event["cwd"], STATE_FOLDER, "checkout")
            folder = os.fsdecode(Path(note).read_bytes()) if os.path.isfile(note) else event["cwd"]
            print(Client(locate(folder)).call("start", name=event["name"])["path"])
        elif os.path.isdir(event["worktree_path"]):
            actions.finish(Client(locate(event["worktree_path"])), None, force=False)
    except Error as error:
        _block(error)


def _prepare_shell(file: str, folder: str) -> None:
    """Claude Code runs this file before each command, also a subagent's in another task."""
    import shlex

    from agents_shim.launch import python

    ask = shlex.join(python("-c", f"from {__name__} import exports; print(exports('.'))"))
    own = exports(folder) if TASK_PREFIX in folder else ""
    known = f"{shlex.quote(locate(folder).worktree)}/*) ;; " if own else ""
    with open(file, "a", encoding="utf-8", errors="surrogateescape") as script:
        script.write(f'{own}case "$PWD/" in {known}*/{TASK_PREFIX}*) eval "$({ask})";; esac\n')


def exports(folder: str) -> str:
    """Return the environment of the task that a folder is in, for a shell."""
    import shlex

    from agents_shim.launch import environment

    try:
        added = environment(Client(locate(folder), 0, ANSWER_SECONDS).call("task"))
    except Error:
        return ""  # The hook that comes with it announces the same error.
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in added.items())


def main() -> None:
    event = json.loads(sys.stdin.buffer.read())
    name = event["hook_event_name"]
    if name == "SessionStart" and (file := os.environ.get("CLAUDE_ENV_FILE")):
        _prepare_shell(file, event["cwd"])
    if name.startswith("Worktree"):
        _worktree(event)
    elif reply := _in_task(event):
        print(json.dumps(reply))
    sys.stdout.flush()
    # Taking the interpreter apart would cost more than the request did.
    os._exit(0)
