"""A persistent worktree for running commands on candidates; it keeps only ignored files."""

from __future__ import annotations

from pathlib import Path

from agents_shim.place import OWN_PREFIX
from coordinatord.core import Core
from coordinatord.git.commands import raw_changes
from coordinatord.system import processes
from coordinatord.worktrees.checkout import Checkout


class Slot:
    def __init__(self, core: Core, number: int) -> None:
        self._core, self.number = core, number
        self.checkout = Checkout(core, f"{OWN_PREFIX}slot-{number}", block=number)
        self.git = self.checkout.git
        self._last: str | None = None

    async def prepare(self, commit: str) -> bool:
        """Check the commit out and set it up. Return whether the set-up had to run."""
        changed = [*map(Path, await self._changed_since_last(commit))]
        if any(path.name == ".gitattributes" for path in changed):
            self.checkout.uses_lfs = None
        # Python takes a file of the same size, rewritten in the same second, to be unchanged.
        for folder in {path.parent for path in changed if path.suffix == ".py"}:
            for cached in (self.checkout.path / folder).glob("__pycache__/*.pyc"):
                cached.unlink(missing_ok=True)
        self._last = commit
        await self.checkout.move_to(commit)
        return await self.checkout.set_up()

    async def _changed_since_last(self, commit: str) -> list[str]:
        if self._last in (None, commit):
            return []
        asked = ("diff-tree", "-r", "-z", "--name-only", str(self._last), commit)
        return (await self.git.run(*asked, check=False)).fields

    async def run(
        self, command: str, timeout: float, log: Path | None = None
    ) -> processes.Finished:
        env = self.checkout.env | {"COORDINATORD_SLOT": str(self.number)}
        return await processes.run(command, self.checkout.path, timeout=timeout, env=env, log=log)

    async def altered(self, commit: str) -> list[str]:
        """Return the tracked files that no longer match the commit."""
        listing = await self.git.run(
            *("-c", "diff.autoRefreshIndex=true"),
            *("diff", "--raw", "-z", "--no-abbrev", "--no-renames"),
            *("--ignore-submodules=untracked", commit, "--"),
            check=False,
        )
        if not listing.ok:
            return ["the repository itself"]
        changes = dict(raw_changes(listing.fields))
        blobs = {p: c.old.blob for p, c in changes.items() if c.old and c.new}
        return sorted(changes.keys() - await self.git.byte_for_byte(blobs))
