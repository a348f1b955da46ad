"""What Claude Code must be told in order to use our hooks and MCP server."""

from __future__ import annotations

import shlex

from agents_shim import hooks
from agents_shim.client import ANSWER_SECONDS
from agents_shim.hooks import SERVER as SERVER
from agents_shim.launch import python
from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import WAIT_SECONDS, Json

MCP_COMMAND = python("-m", "agents_shim", "mcp")
# Clients abort a silent tool long before a wait for the queue would end.
TOOL_SECONDS = int(WAIT_SECONDS + ANSWER_SECONDS)
# With -c, since -m takes some milliseconds longer.
HOOK = "exec " + shlex.join(python("-c", f"from {hooks.__name__} import main; main()"))
# Outside a task Python is not even started, so no broken install can hinder the operator.
_IN_TASKS = f'case "$PWD $CLAUDE_PROJECT_DIR" in */{TASK_PREFIX}*) {HOOK};; esac'
_GUARDED = f"^(Bash|Monitor|Write|Edit|MultiEdit|NotebookEdit|mcp__{SERVER}__.*)$"


def _on(command: str, matcher: str = "", **options: object) -> list[Json]:
    handler = {"type": "command", "command": command, "timeout": 60} | options
    return [({"matcher": matcher} if matcher else {}) | {"hooks": [handler]}]


def hook_settings() -> Json:
    """Return settings for `claude --settings`. They grant no permission."""
    return {
        "hooks": {
            "WorktreeCreate": _on(HOOK, timeout=int(ANSWER_SECONDS)),
            "WorktreeRemove": _on(HOOK, timeout=int(ANSWER_SECONDS)),
            # In the operator's session too, whose subagents may get tasks.
            "SessionStart": _on(HOOK),
            "SubagentStart": _on(_IN_TASKS),
            "PreToolUse": _on(_IN_TASKS, _GUARDED, onFailure="block"),
            "PostToolUse": _on(_IN_TASKS, "EnterWorktree"),
            "Stop": _on(_IN_TASKS),
            "SubagentStop": _on(_IN_TASKS),
        },
        "disableAllHooks": False,
    }


def mcp_config() -> Json:
    """Return settings for `claude --mcp-config`."""
    command, *args = MCP_COMMAND
    server = {"command": command, "args": args, "alwaysLoad": True, "timeout": TOOL_SECONDS * 1000}
    return {"mcpServers": {SERVER: server}}
