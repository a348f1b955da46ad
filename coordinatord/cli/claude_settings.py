"""What Claude Code must be told in order to use our hooks and MCP server."""

from __future__ import annotations

import shlex
from pathlib import Path

from agents_shim import hooks
from agents_shim.client import ANSWER_SECONDS
from agents_shim.hooks import SERVER as SERVER
from agents_shim.launch import python
from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import CONVERSATIONS_FOLDER, WAIT_SECONDS, WAITING_FOLDER, Json
from agents_shim.stopping import WATCH_SECONDS
from agents_shim.waiting import NOTIFICATIONS

MCP_COMMAND = python("-m", "agents_shim", "mcp")
# Clients abort a silent tool long before a wait for the queue would end.
TOOL_SECONDS = int(WAIT_SECONDS + ANSWER_SECONDS)
# Many clients that start at once on few cores can starve a server past Claude Code's limit of 30 s.
CONNECT_VARIABLE, CONNECT_MILLISECONDS = "MCP_TIMEOUT", "120000"
# With -c, since -m takes some milliseconds longer.
HOOK = "exec " + shlex.join(python("-c", f"from {hooks.__name__} import main; main()"))
_WATCH = "exec " + shlex.join(python("-c", f"from {hooks.__name__} import watch; watch()"))
_WAITS = "exec " + shlex.join(
    python("-c", f"from {hooks.__name__} import follow_waits; follow_waits()")
)
_GUARDED = f"^(Bash|Monitor|Write|Edit|MultiEdit|NotebookEdit|mcp__{SERVER}__.*)$"


def _on(command: str, matcher: str = "", **options: object) -> list[Json]:
    handler = {"type": "command", "command": command, "timeout": 60} | options
    return [({"matcher": matcher} if matcher else {}) | {"hooks": [handler]}]


def _in_tasks(command: str, elsewhere: str = ":") -> str:
    """Outside a task Python is not even started, so no broken install can hinder the operator."""
    return f'case "$PWD $CLAUDE_PROJECT_DIR" in */{TASK_PREFIX}*) {command};; *) {elsewhere};; esac'


def hook_settings(state: Path) -> Json:
    """Return settings for `claude --settings`, given the state folder. They grant no permission."""
    note = f'{shlex.quote(str(state / CONVERSATIONS_FOLDER))}/"$CLAUDE_CODE_SESSION_ID"'
    in_tasks = _in_tasks(HOOK)
    in_conversations_of_tasks = _in_tasks(HOOK, f"test ! -f {note} || {HOOK}")
    # The hooks' own waits end first.
    stop = _on(in_tasks, timeout=int(WAIT_SECONDS) + 300)
    watch = _on(_in_tasks(_WATCH), timeout=int(WATCH_SECONDS) + 300, asyncRewake=True)
    marker = f'{shlex.quote(str(state / WAITING_FOLDER))}/"$CLAUDE_CODE_SESSION_ID"'
    ends_wait = _on(f"test ! -f {marker} || {_WAITS}")
    return {
        "hooks": {
            "WorktreeCreate": _on(HOOK, timeout=int(ANSWER_SECONDS)),
            "WorktreeRemove": _on(HOOK, timeout=int(ANSWER_SECONDS)),
            # In the operator's session too, whose subagents may get tasks.
            "SessionStart": _on(HOOK),
            "SubagentStart": _on(in_tasks),
            "PreToolUse": _on(in_conversations_of_tasks, _GUARDED, onFailure="block"),
            "PostToolUse": _on(in_conversations_of_tasks, "EnterWorktree|ExitWorktree") + ends_wait,
            "PermissionRequest": _on(_in_tasks(_WAITS)),
            "Notification": _on(_in_tasks(_WAITS), "|".join(NOTIFICATIONS)),
            "PostToolUseFailure": ends_wait,
            "UserPromptSubmit": ends_wait,
            "SessionEnd": ends_wait,
            "Stop": stop + watch,
            "SubagentStop": stop,
        },
        "disableAllHooks": False,
    }


def mcp_config() -> Json:
    """Return settings for `claude --mcp-config`."""
    command, *args = MCP_COMMAND
    server = {"command": command, "args": args, "alwaysLoad": True, "timeout": TOOL_SECONDS * 1000}
    return {"mcpServers": {SERVER: server}}
