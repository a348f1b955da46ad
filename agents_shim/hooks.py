"""Claude Code's hooks: relays each event to the daemon, and its answer back.

This runs before every command and edit, so it imports as little as possible.
"""

from __future__ import annotations

import json
import os
import sys

from agents_shim.client import ABSENT_SECONDS, Client
from agents_shim.place import TASK_PREFIX, locate
from agents_shim.protocol import STATE_FOLDER, Error, Json

SERVER = "coordinatord"
# Only this exit status makes Claude Code block the action and show the hook's stderr.
BLOCK = 2
RESTART_SECONDS = 2.0
ANSWER_SECONDS = 15.0


def _find_task_client(event: Json) -> Client | None:
    """Find the task from the agent's current folder, or else from its session's folder."""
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
    tool_input, folder, reply = event["tool_input"], event["cwd"], _reply(event)
    command, file = (
        tool_input.get("command"),
        tool_input.get("file_path") or tool_input.get("notebook_path"),
    )
    input_update = {}
    if event["tool_name"].startswith(f"mcp__{SERVER}__"):
        # Subagents share their parent's MCP server, so add the caller's worktree to the call.
        folder = task.place.worktree
        input_update = {"updatedInput": tool_input | {"worktree": folder}}
    try:
        if command or file:
            caller = {"subagent": event["agent_id"]} if "agent_id" in event else {}
            answer = task.call("guard", folder=folder, command=command or "", file=file, **caller)
            if answer["refusal"]:
                _block(Error(**answer["refusal"]))
            if warning := answer.get("warning"):
                reply = _reply(event, additionalContext=warning)
    except Error as error:
        reply = _warn_unguarded(event, error)
    reply["hookSpecificOutput"] |= input_update
    return reply


def _shares_parent_worktree(event: Json, task: Client) -> bool:
    """Return whether this is a subagent that works in its parent's task and has none itself."""
    return "agent_id" in event and task.call("task")["task"] != f"agent-{event['agent_id']}"


def _client_pid() -> int:
    return int(os.environ.get("CLAUDE_PID") or os.getppid())


def _on_start(event: Json, task: Client) -> Json:
    if _shares_parent_worktree(event, task):
        return {}
    pid, transcript = _client_pid(), event["transcript_path"]
    if "agent_id" in event:
        transcript = (
            f"{transcript.removesuffix('.jsonl')}/subagents/agent-{event['agent_id']}.jsonl"
        )
    # A subagent has its parent's session id, which says nothing about the subagent's task.
    session = None if "agent_id" in event else event.get("session_id")
    began_here = session if event["hook_event_name"] == "SessionStart" else None
    task.call("attach", pid=pid, vendor="anthropic", transcript=transcript, session=began_here)
    if session:
        task.call("bind_conversation", session=session)
    return _reply(event, additionalContext=task.call("briefing")["text"])


def _on_stop(event: Json, task: Client) -> Json:
    from agents_shim import waiting
    from agents_shim.stopping import reason_to_go_on

    if not _shares_parent_worktree(event, task) and (reason := reason_to_go_on(event, task)):
        return {"decision": "block", "reason": reason}
    waiting.on_stop(event, task)
    return {}


def _warn_unguarded(event: Json, error: Error) -> Json:
    """Let the agent continue, but warn it and its user that the guard did not answer."""
    from agents_shim.rendering import say

    cause = f"coordinatord is not guarding this agent. {error.message}"
    text = say({"message": cause, "next": error.next})
    if event["hook_event_name"].endswith("Stop"):
        return {"systemMessage": text}
    advice = "Change files only in your own worktree, and do not push or stash."
    return {"systemMessage": text} | _reply(event, additionalContext=f"{text}\n{advice}")


def _outside_tasks(event: Json) -> Json:
    """Keep a task's conversation from working in the operator's checkout."""
    from agents_shim import strays
    from agents_shim.rendering import say

    name = event["hook_event_name"]
    if name == "PreToolUse" and (refusal := strays.refusal(event)):
        _block(refusal)
    if name != "SessionStart" or not (notice := strays.on_start(event, _client_pid())):
        return {}
    text = say(notice.as_json())
    return {"systemMessage": text} | _reply(event, additionalContext=text)


def _on_task_event(event: Json) -> Json:
    name = event["hook_event_name"]
    try:
        if name == "PostToolUse" and event.get("tool_name") == "ExitWorktree":
            from agents_shim import strays

            if "agent_id" not in event:
                strays.release(event)
            return {}
        if not (task := _find_task_client(event)):
            return _outside_tasks(event)
        if name == "PreToolUse":
            return _before_tool(event, task)
        return _on_stop(event, task) if name.endswith("Stop") else _on_start(event, task)
    except Error as error:
        return _warn_unguarded(event, error)


def _on_worktree_event(event: Json) -> None:
    from pathlib import Path

    from agents_shim import actions

    try:
        if event["hook_event_name"] == "WorktreeCreate":
            # From a bare repository's worktree, Claude Code passes the bare repository itself.
            note = os.path.join(event["cwd"], STATE_FOLDER, "checkout")
            folder = os.fsdecode(Path(note).read_bytes()) if os.path.isfile(note) else event["cwd"]
            place = locate(folder)
            # An agent in a task has had a daemon, so its subagent waits through a slow restart.
            client = Client(place, ABSENT_SECONDS) if place.is_task else Client(place)
            print(client.call("start", name=event["name"])["path"])
        elif os.path.isdir(event["worktree_path"]):
            actions.finish(Client(locate(event["worktree_path"])), None, force=False)
    except Error as error:
        _block(error)


def _prepare_shell(file: str, folder: str) -> None:
    """Add the task's environment to the script that Claude Code runs before each command.

    A subagent in another task runs the same script, so the script checks the current folder.
    """
    import shlex

    from agents_shim.launch import python

    code = f"from {__name__} import exports; print(exports('.'))"
    print_exports = shlex.join(python("-c", code))
    own_exports = exports(folder) if TASK_PREFIX in folder else ""
    own_case = f"{shlex.quote(locate(folder).worktree)}/*) ;; " if own_exports else ""
    other_case = f'*/{TASK_PREFIX}*) eval "$({print_exports})";;'
    with open(file, "a", encoding="utf-8", errors="surrogateescape") as script:
        script.write(f'{own_exports}case "$PWD/" in {own_case}{other_case} esac\n')


def exports(folder: str) -> str:
    """Return the environment of the task that a folder is in, for a shell."""
    import shlex

    from agents_shim.launch import environment

    try:
        added = environment(Client(locate(folder), 0, ANSWER_SECONDS).call("task"))
    except Error:
        return ""  # The hook for the same event reports this error.
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in added.items())


def watch() -> None:
    """Run in the background once the agent has stopped, and wake it if its work is rejected."""
    from agents_shim.stopping import reason_to_wake

    event = json.loads(sys.stdin.buffer.read())
    try:
        task = _find_task_client(event)
        reason = task and reason_to_wake(event, task)
    except Error:
        return  # The other Stop hook reports a missing daemon, and [notify] hears of a rejection.
    if reason:
        print(reason, file=sys.stderr)
        sys.exit(BLOCK)


def follow_waits() -> None:
    """Report that the agent waits for a person, or no longer does. This never answers a prompt."""
    from agents_shim import waiting

    event = json.loads(sys.stdin.buffer.read())
    try:
        if event["hook_event_name"] not in ("PermissionRequest", "Notification"):
            place = locate(os.environ.get("CLAUDE_PROJECT_DIR") or event["cwd"])
            waiting.on_activity(event, Client(place, RESTART_SECONDS, ANSWER_SECONDS))
        elif task := _find_task_client(event):
            waiting.on_prompt(event, task)
    except Error:
        return  # The guard reports a broken worktree.


def main() -> None:
    event = json.loads(sys.stdin.buffer.read())
    name = event["hook_event_name"]
    if name == "SessionStart" and (file := os.environ.get("CLAUDE_ENV_FILE")):
        _prepare_shell(file, event["cwd"])
    if name.startswith("Worktree"):
        _on_worktree_event(event)
    elif reply := _on_task_event(event):
        print(json.dumps(reply))
    sys.stdout.flush()
    # A normal interpreter shutdown would take longer than the request did.
    os._exit(0)
