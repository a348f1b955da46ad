"""Gemini CLI."""

from __future__ import annotations

import re
from pathlib import Path

from agents_shim.protocol import Json
from coordinatord.models.clients.base import Adapter, Launch, Workplace, cause

_NO_TOOLS = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n'
_ESCAPED = "Above, a backslash was put before each at sign that starts a word. Read past it."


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

    def escape(self, prompt: str) -> str:
        """If one @word names a file or an agent, Gemini rewrites every @word of the prompt."""
        escaped = re.sub(r"@(?=[^\s@])", r"\\@", prompt)
        return prompt if escaped == prompt else f"{escaped}\n{_ESCAPED}"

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
                # Its own count of the output leaves out thinking, which is paid for alike.
                given = event["stats"]["input_tokens"]
                self.count(given, event["stats"]["total_tokens"] - given)
