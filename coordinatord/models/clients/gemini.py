"""The adapter for Gemini CLI."""

from __future__ import annotations

import os
import re
from pathlib import Path

from agents_shim.protocol import Json
from coordinatord.models.clients.base import (
    JUDGE_FOLDER,
    Adapter,
    Launch,
    Workplace,
    classify_error,
    link_files,
    write_json,
)

_NO_TOOLS = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n'
_LOGIN_FILES = (
    "settings.json",
    ".env",
    "oauth_creds.json",
    "google_accounts.json",
    "gemini-credentials.json",
)
_JUDGE_SETTINGS = {
    "hooksConfig": {"enabled": False},
    "skills": {"enabled": False},
    "context": {"includeDirectoryTree": False, "loadMemoryFromIncludeDirectories": False},
}
_ESCAPE_NOTE = "Above, a backslash was put before each at sign that starts a word. Read past it."


class Gemini(Adapter):
    rate_limit_status = 429 % 256  # Gemini exits with the HTTP status, cut to one byte.

    def _launch(self, *flags: str) -> Launch:
        command = ["gemini", "--skip-trust", "--output-format", "stream-json", *flags]
        return Launch([*command, *self.options(), "--prompt", ""])

    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        # Plan mode is not enough, because without a terminal the model can leave that mode.
        policy = scratch / "policy.toml"
        policy.write_text(_NO_TOOLS)
        launch = self._launch(
            *("--extensions", "none", "--allowed-mcp-server-names", "none"),
            *("--policy", str(policy)),
        )
        # Gemini has no option to ignore the GEMINI.md in its home folder, so it gets another one.
        real, home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()), scratch / "home"
        link_files(real, home, [".env"])
        link_files(real / ".gemini", home / ".gemini", _LOGIN_FILES)
        # The settings of a trusted folder override the user's.
        (overrides := scratch / JUDGE_FOLDER / ".gemini").mkdir()
        write_json(overrides / "settings.json", _JUDGE_SETTINGS)
        env = {"GEMINI_CLI_HOME": str(home), "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return launch._replace(env=env)

    def write(self, scratch: Path, place: Workplace) -> Launch:
        resume = ["--resume", place.session] if place.session else []
        return self._launch("--approval-mode", "yolo", *resume)

    def escape(self, prompt: str) -> str:
        """Escape each @word. If one names a file or an agent, Gemini rewrites all of them."""
        escaped = re.sub(r"@(?=[^\s@])", r"\\@", prompt)
        return prompt if escaped == prompt else f"{escaped}\n{_ESCAPE_NOTE}"

    def read(self, event: Json) -> None:
        match event:
            case {"type": "init", "session_id": session}:
                self.reply.session = session
            case {"type": "message", "role": "assistant", "content": text}:
                self.reply.text += text
            case {"type": "tool_use", "tool_name": name, "parameters": parameters}:
                self.reply.record_tool_call(name, parameters)
            case {"type": "result", "status": status}:
                if status != "success":
                    message = event.get("error", {}).get("message", "")
                    self.reply.fail(classify_error(message), message)
                # Gemini's output count omits thinking tokens, which are billed as output.
                input_tokens = event["stats"]["input_tokens"]
                self.record_tokens(input_tokens, event["stats"]["total_tokens"] - input_tokens)
