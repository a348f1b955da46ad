"""The hooks for a task's conversation that runs outside any task.

Claude Code resumes a conversation in the operator's checkout if its worktree has been removed.
"""

from __future__ import annotations

import os
import re
import shlex
import time
from contextlib import suppress

from agents_shim.client import Client
from agents_shim.place import Place, locate
from agents_shim.protocol import CONVERSATIONS_FOLDER, Error, Json

ANSWER_SECONDS = 15.0
# Claude Code may write a fork's transcript just after it has begun the first tool call.
TRANSCRIPT_SECONDS = 2.0


def _project(event: Json) -> Place:
    return locate(os.environ.get("CLAUDE_PROJECT_DIR") or event["cwd"])


def _ask_daemon(event: Json, op: str, **args: object) -> Json:
    """Return nothing if no daemon answers. The operator's own conversation must not need one."""
    with suppress(Error):
        return Client(_project(event), 0, ANSWER_SECONDS).call(op, **args)
    return {}


def _noted_task(event: Json) -> str | None:
    """Return the name of the conversation's task. It is empty for a fork of unknown origin."""
    with suppress(Error, OSError, KeyError):
        path = os.path.join(_project(event).state, CONVERSATIONS_FOLDER, event["session_id"])
        with open(path, encoding="utf-8") as file:
            return file.read()
    return None


def _task_of_fork(event: Json) -> str | None:
    deadline = time.monotonic() + TRANSCRIPT_SECONDS
    facts = {"session": event["session_id"], "transcript": event["transcript_path"]}
    while True:
        answer = _ask_daemon(event, "identify_fork", **facts)
        if answer.get("known", True) or time.monotonic() > deadline:
            return answer.get("name")
        time.sleep(0.1)


def _outside(event: Json, name: str) -> Error:
    return Error(
        "outside_task",
        f'This conversation belongs to the task "{name}", but is now outside its worktree, so '
        "its commands and edits are refused.",
        f'Call the EnterWorktree tool with the name "{name}", or ask the user to run: '
        f"claude --worktree {shlex.quote(name)} --resume {event['session_id']}",
    )


def on_start(event: Json, pid: int) -> Error | None:
    """Return what to tell a conversation whose task has gone.

    If the task is live, Claude Code may yet move to its worktree, which it does after this hook.
    """
    if event.get("source") == "fork":
        _ask_daemon(event, "note_fork", session=event["session_id"])
    if not (name := _noted_task(event)):
        return None
    is_live = _ask_daemon(event, "resume_conversation", name=name, pid=pid).get("live")
    return None if is_live else _outside(event, name)


def refusal(event: Json) -> Error | None:
    """Return why this tool call may not run here. A lone `cd` may, since it can be the way back."""
    if re.fullmatch(r"cd [^;&|$`<>()\n]+", event["tool_input"].get("command") or ""):
        return None
    if (name := _noted_task(event)) == "":
        name = _task_of_fork(event)
    return _outside(event, name) if name else None


def release(event: Json) -> None:
    """Let a conversation that has left its worktree on purpose be the operator's own again."""
    _ask_daemon(event, "release_conversation", session=event["session_id"])
