"""The folder that holds all of a repository's checkouts, and what those have in common."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import anyio

from coordinatord.config.in_force import Settings
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import Git
from coordinatord.system import ports
from coordinatord.system.children import Lifetime
from coordinatord.system.layout import Layout
from coordinatord.worktrees.submodules import Submodules
from coordinatord.worktrees.teardown import Teardowns
from coordinatord.worktrees.trash import Trash


class WorktreeHome:
    """Owns the folder of the tasks' worktrees and the daemon's workspaces."""

    def __init__(
        self,
        folder: Path,
        layout: Layout,
        settings: Settings,
        room: CleanRoom,
        spawn: Callable[..., object],
    ) -> None:
        self.folder, self.layout, self.settings, self.room = folder, layout, settings, room
        self.spawn = spawn
        self.teardowns = Teardowns(settings)
        self.trash = Trash(folder, spawn)
        # The git folder may be on another disk, and a folder cannot be renamed across disks.
        self.git_trash = Trash(layout.state, spawn)
        self.submodules = Submodules(room, layout.checkout)
        self.operator_git = Git(layout.checkout, lifetime=Lifetime.AWAITED)
        # Git's list of worktrees is not safe to change in parallel.
        self.registration_lock = anyio.Lock()

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def port_variables(self, owner: Path, block: int) -> dict[str, str]:
        """Return the variables that name the ports of one checkout."""
        settings = self.settings.config.worktree
        first = settings.first_port + block * settings.ports
        # The parent folder is shared by all of the user's repositories.
        registry = self.folder.parent / "ports/claims.json"
        claimed = ports.claim(registry, owner, range(first, first + settings.ports))
        return {"COORDINATORD_PORT": str(claimed[0]), "COORDINATORD_PORT_LAST": str(claimed[-1])}
