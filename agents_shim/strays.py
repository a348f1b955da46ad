"""The hooks for a task's conversation that runs outside any task.

Claude Code resumes a conversation in the operator's checkout if its worktree has been removed.
"""

from __future__ import annotations

import os
import re
import shlex

from agents_shim.client import Client
from agents_shim.place import Place, locate
from agents_shim.protocol import CONVERSATIONS_FOLDER, Error, Json


def _project(event: Json) -> Place:
    return locate(os.environ.get("CLAUDE_PROJECT_DIR") or event["cwd"])


def refusal(event: Json) -> Error | None:
    """Return why this conversation may not work here, or None if it belongs to no task."""
    if not (session := event.get("session_id")):
        return None
    try:
        path = os.path.join(_project(event).state, CONVERSATIONS_FOLDER, session)
        with open(path, encoding="utf-8") as file:
            name = file.read()
    except (Error, OSError):
        return None
    return Error(
        "outside_task",
        f'This conversation belongs to the task "{name}", but is now outside its worktree, so '
        "its commands and edits are refused.",
        f'Call the EnterWorktree tool with the name "{name}", or ask the user to run: '
        f"claude --worktree {shlex.quote(name)} --resume {session}",
    )


def only_changes_folder(event: Json) -> bool:
    """A lone `cd` is allowed, since it may be the way back."""
    return bool(re.fullmatch(r"cd [^;&|$`<>()\n]+", event["tool_input"].get("command") or ""))


def release(event: Json) -> None:
    """Let a conversation that has left its worktree on purpose be the operator's own again."""
    Client(_project(event)).call("release_conversation", session=event["session_id"])
