"""The adapter for Codex CLI."""

from __future__ import annotations

import json
import os
from pathlib import Path

from agents_shim.place import Place
from agents_shim.protocol import Json
from coordinatord.models.clients.base import (
    Adapter,
    Launch,
    Workplace,
    classify_error,
    link_files,
    write_json,
)

# Codex's read-only sandbox can read the whole disk, including commit messages and transcripts,
# which a reviewer must not see. So its tools are disabled too.
_DISABLED_FOR_JUDGES = (
    "shell_tool view_image multi_agent goals apps plugins hooks sleep_tool code_mode_host"
)


def _disable_the_users_skills() -> str:
    """Even a skill that is not listed is loaded if the diff has its name after a dollar sign."""
    folder = Path.home() / ".agents/skills"
    files = [file for depth in ("*", "*/*", "*/*/*") for file in folder.glob(f"{depth}/SKILL.md")]
    paths = (json.dumps(str(file), ensure_ascii=False) for file in files)
    return f"skills.config=[{','.join(f'{{path={path},enabled=false}}' for path in paths)}]"


class Codex(Adapter):
    cumulative = True

    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        command = [
            *("codex", "exec", "--json", "--sandbox", "read-only", "--skip-git-repo-check"),
            *("--ephemeral", "--ignore-rules", "--ignore-user-config"),
            *("-c", "project_doc_max_bytes=0", "-c", "web_search=disabled"),
            *("-c", "agents.enabled=false", "-c", "skills.include_instructions=false"),
            *("-c", _disable_the_users_skills()),
            *(f"--disable={tool}" for tool in _DISABLED_FOR_JUDGES.split()),
            *(["--output-schema", write_json(scratch / "schema.json", schema)] if schema else []),
        ]
        return Launch([*command, *self.options(), "-"], self._home_with_only_the_login(scratch))

    def _home_with_only_the_login(self, scratch: Path) -> dict[str, str]:
        """Codex has no option to ignore the AGENTS.md in its home folder."""
        # A login in the system's keyring is stored under the path of the real home folder.
        if any("cli_auth_credentials_store" in argument for argument in self.profile.args):
            return {}
        real = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        link_files(real, scratch / "codex", ("auth.json", ".env"))
        return {"CODEX_HOME": str(scratch / "codex")}

    def write(self, scratch: Path, place: Workplace) -> Launch:
        git = Place(str(place.worktree))
        command = [
            *("codex", "exec", "--json", "--sandbox", "workspace-write"),
            # Committing writes to both git folders. The daemon's socket needs network access.
            *("--add-dir", git.common, "--add-dir", git.private),
            *("-c", "sandbox_workspace_write.network_access=true"),
            *self.options(),
            *(["resume", place.session] if place.session else []),
        ]
        return Launch([*command, "-"])

    def read(self, event: Json) -> None:
        match event:
            case {"type": "thread.started", "thread_id": session}:
                self.reply.session = session
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self.reply.text = text
            case {"type": "item.completed", "item": {"type": "file_change", "id": id}}:
                # The event lists only file names, so different edits would look like a loop.
                self.reply.record_tool_call(id)
            case {"type": "item.started", "item": {"type": "command_execution"} as item}:
                self.reply.record_tool_call(item["command"])
            case {"type": "item.started", "item": {"type": "mcp_tool_call"} as item}:
                self.reply.record_tool_call(item["tool"], item["arguments"])
            case {"type": "turn.completed", "usage": usage}:
                self.record_tokens(usage["input_tokens"], usage["output_tokens"])
            case {"type": "turn.failed", "error": {"message": message}}:
                self.reply.fail(classify_error(message), message)
