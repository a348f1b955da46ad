"""Runs the repository's git hooks on a candidate, in a workspace of the daemon's."""

from __future__ import annotations

import os
import re
from pathlib import Path

from coordinatord.git.clean_room import CleanRoom
from coordinatord.worktrees.workspace import Workspace

HOOK_SECONDS = 1800.0


class RepositoryHooks:
    """Knows which of the recorded hooks exist, and how to make git use them in a workspace."""

    def __init__(self, room: CleanRoom, operator_checkout: Path) -> None:
        self._room, self._operator_checkout = room, operator_checkout

    async def exists(self, name: str, commit: str) -> bool:
        recorded = self._room.settings.recorded
        hooks = recorded.hooks
        # Newer versions of git also take hooks from the config.
        if any(
            re.fullmatch(r"hook\..+\.event", e.key) and e.value == name for e in recorded.entries
        ):
            return True
        if name in hooks.files:
            return hooks.files[name].is_executable
        if hooks.is_in_checkout:
            return bool(await self._room.git.files(commit, os.path.join(hooks.folder, name)))
        return bool(hooks.folder) and os.access(os.path.join(hooks.folder, name), os.X_OK)

    def install(self, workspace: Workspace) -> tuple[str, str]:
        """Copy the hooks in for one run, and return the option that points git to them."""
        hooks = self._room.settings.recorded.hooks
        folder = hooks.install(workspace.path, workspace.path / ".git", self._operator_checkout)
        return "-c", f"core.hooksPath={folder}"
