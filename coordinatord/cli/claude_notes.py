"""Finds what, in a project's own set-up for Claude Code, does not fit a daemon that lands work."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agents_shim.protocol import Error, Json
from agents_shim.text import printable
from coordinatord.cli.settings_file import SettingsFile
from coordinatord.system.layout import Layout
from coordinatord.worktrees.instructions import instruction_files

LOCAL_SETTINGS = ".claude/settings.local.json"
MAX_LISTED_LINES = 8
_OTHER_INSTRUCTIONS = (
    "AGENTS.md",
    ".claude/commands/**/*.md",
    ".claude/agents/**/*.md",
    ".claude/skills/*/SKILL.md",
)
_PUSH = re.compile(
    r"\bgit\s+push\b|\bgh\s+pr\s+(create|merge)\b|\b(and|then|always|must)\s+push\b(?![ -]back)"
    r"|\bpush\s+((it|them|(your|the|all)\s+\w+|changes|directly)\s+)?to\s+(the\s+)?`?"
    r"(origin|remote|main|master|github)\b|\bpush\s+(your|the)\s+(branch|changes|commits|work)\b"
    r"|\b(open|create)\s+an?\s+(PR|pull request)\b",
    re.IGNORECASE,
)
# A prohibition earlier in the same sentence.
_FORBIDDEN = re.compile(r"(\b(never|not|no|avoid|without)\b|n['’]t\b|不要|禁止)[^.;!]*\Z", re.I)
# Claude Code applies these only to the worktrees that it makes itself.
_WORKTREE_SETTINGS = {
    "symlinkDirectories": "Tasks share no folder with your checkout. Use `setup` or `copy` under "
    "[worktree] in coordinator.toml.",
    "sparsePaths": "Tasks inherit the sparse checkout that `git sparse-checkout set` gives yours.",
    "baseRef": "Tasks start from the target.",
}


def settings_in_force(layout: Layout) -> Iterator[tuple[Path, Json]]:
    """Yield Claude Code's settings files, starting with the one that overrides the others."""
    user = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")
    for path in (layout.checkout / LOCAL_SETTINGS, layout.checkout / ".claude/settings.json", user):
        with suppress(Error):  # Claude Code passes over a malformed file too.
            yield path, SettingsFile(path).data


def unapplied_settings(layout: Layout) -> Iterator[str]:
    for path, settings in settings_in_force(layout):
        chosen = settings.get("worktree")
        for key, advice in _WORKTREE_SETTINGS.items():
            if isinstance(chosen, dict) and chosen.get(key) and chosen[key] != "fresh":
                yield f"worktree.{key} in {path} does not apply to tasks. {advice}"


def instructions_to_push(checkout: Path) -> list[str]:
    """Return lines for the operator that quote each instruction to push, if there are any."""
    others = [file for pattern in _OTHER_INSTRUCTIONS for file in sorted(checkout.glob(pattern))]
    # CLAUDE.md is often a link to AGENTS.md.
    files = {file.resolve(): file for file in (*instruction_files(checkout), *others)}
    found = [
        printable(f"  {file.relative_to(checkout)}:{number}: {line.strip()[:100]}")
        for file in filter(Path.is_file, files.values())
        for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1)
        if any(not _FORBIDDEN.search(line[: push.start()]) for push in _PUSH.finditer(line))
    ]
    if len(found) > MAX_LISTED_LINES:
        found[MAX_LISTED_LINES:] = [f"  and {len(found) - MAX_LISTED_LINES} more lines"]
    heading = (
        "These lines seem to tell agents to push, which a task cannot do. "
        "Have them say `agents-shim submit --wait`:"
    )
    return [heading, *found] if found else []
