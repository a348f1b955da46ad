"""The adapter for Claude Code."""

from __future__ import annotations

import json
from pathlib import Path

from agents_shim.protocol import Json
from coordinatord.models.clients.base import (
    Adapter,
    Launch,
    Stop,
    Workplace,
    classify_error,
    write_json,
)

_LIMIT_ERRORS: dict[str, Stop] = {"error_max_turns": "turns", "error_max_budget_usd": "money"}
_HTTP_TOO_MANY_REQUESTS, _HTTP_SERVER_ERROR = 429, 500


class Claude(Adapter):
    cumulative = True

    def _command(self, *flags: str) -> list[str]:
        return [
            *("claude", "-p", "--output-format", "stream-json", "--verbose"),
            *("--max-turns", str(self.allowance.turns)),
            *("--max-budget-usd", f"{self.allowance.dollars:g}"),
            *flags,
            *self.options(),
        ]

    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        command = self._command(
            *("--safe-mode", "--strict-mcp-config", "--no-session-persistence"),
            # The user's settings may be needed to log in. Safe mode disables the user's hooks.
            *("--setting-sources", "user"),
            *("--permission-mode", "dontAsk", "--tools", ""),
            *("--system-prompt", "You give judgement on software, and change nothing."),
            *(["--json-schema", json.dumps(schema)] if schema else []),
        )
        # Otherwise an @path in a diff would attach that file to the prompt.
        return Launch(command, {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"})

    def write(self, scratch: Path, place: Workplace) -> Launch:
        allowed = ["Bash", *(f"mcp__{name}" for name in place.servers.get("mcpServers", ()))]
        command = self._command(
            *("--permission-mode", "acceptEdits", "--permission-prompts", "none"),
            *("--allowedTools", ",".join(allowed)),
            *("--settings", write_json(scratch / "settings.json", place.hooks)),
            *("--mcp-config", write_json(scratch / "mcp.json", place.servers)),
            *(["--resume", place.session] if place.session else []),
        )
        return Launch(command, {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"})

    def read(self, event: Json) -> None:
        reply = self.reply
        if event["type"] == "assistant":
            reply.session = event["session_id"]
            for block in event["message"]["content"]:
                if block["type"] == "tool_use":
                    reply.record_tool_call(block["name"], block["input"])
        elif event["type"] == "result":
            reply.cost, reply.text = event.get("total_cost_usd"), event.get("result") or ""
            if "structured_output" in event:
                reply.text = json.dumps(event["structured_output"])
            if event["is_error"]:
                message = reply.text or "\n".join(event.get("errors", ()))
                reply.fail(_classify_result(event, message), message)


def _classify_result(event: Json, message: str) -> Stop:
    if status := event.get("api_error_status"):
        if status == _HTTP_TOO_MANY_REQUESTS:
            return "rate_limit"
        return "outage" if status >= _HTTP_SERVER_ERROR else "crash"
    # A server that cannot be reached gives no status.
    return _LIMIT_ERRORS.get(event["subtype"]) or classify_error(message)
