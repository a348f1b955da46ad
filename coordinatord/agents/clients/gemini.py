"""Gemini CLI."""

from __future__ import annotations

from pathlib import Path

from agents_shim.protocol import Json
from coordinatord.agents.clients.base import Adapter, Launch, Workplace, cause

_NO_TOOLS = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n'


class Gemini(Adapter):
    busy_status = 429 % 256  # It exits with the HTTP status.

    def _launch(self, *flags: str) -> Launch:
        command = ["gemini", "--skip-trust", "--output-format", "stream-json", *flags]
        return Launch([*command, *self.options(), "--prompt", ""])

    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        # Plan mode would not do: without a terminal, the model may leave it.
        (policy := scratch / "policy.toml").write_text(_NO_TOOLS)
        return self._launch(
            *("--extensions", "none", "--allowed-mcp-server-names", "none"),
            *("--policy", str(policy)),
        )

    def write(self, scratch: Path, place: Workplace) -> Launch:
        resume = ["--resume", place.session] if place.session else []
        return self._launch("--approval-mode", "yolo", *resume)

    def read(self, event: Json) -> None:
        match event:
            case {"type": "init", "session_id": session}:
                self.reply.session = session
            case {"type": "message", "role": "assistant", "content": text}:
                self.reply.text += text
            case {"type": "tool_use", "tool_name": name, "parameters": parameters}:
                self.reply.used(name, parameters)
            case {"type": "result", "status": status}:
                if status != "success":
                    message = event.get("error", {}).get("message", "")
                    self.reply.fail(cause(message), message)
                self.count(event["stats"])
