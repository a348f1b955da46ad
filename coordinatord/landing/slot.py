"""A persistent worktree for running commands on candidates; it keeps only ignored files."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from agents_shim.place import OWN_PREFIX
from coordinatord import process
from coordinatord.checkout import Checkout
from coordinatord.core import Core
from coordinatord.landing import editable


class Slot:
    def __init__(self, core: Core, number: int) -> None:
        self._core, self.number = core, number
        self.checkout = Checkout(core, f"{OWN_PREFIX}slot-{number}", block=number)
        self.git = self.checkout.git
        self._last: str | None = None

    async def prepare(self, commit: str) -> bool:
        """Check the commit out and set it up. Return whether the set-up had to run."""
        await self.checkout.move_to(commit)
        await self._forget_bytecode(commit)
        return await self.checkout.set_up()

    async def _forget_bytecode(self, commit: str) -> None:
        """Python takes a file of the same size, rewritten in the same second, to be unchanged."""
        if self._last and self._last != commit:
            for path in map(Path, await self.git.diff(self._last, commit)):
                if path.suffix == ".py":
                    for cached in (self.checkout.path / path.parent).glob("__pycache__/*.pyc"):
                        cached.unlink(missing_ok=True)
        self._last = commit

    @cached_property
    def _python_path(self) -> dict[str, str]:
        operators = self._core.layout.checkout
        return editable.python_path(
            operators, editable.editable_roots(operators), self.checkout.path
        )

    async def run(self, command: str, timeout: float, log: Path | None = None) -> process.Finished:
        env = self.checkout.env | self._python_path | {"COORDINATORD_SLOT": str(self.number)}
        return await process.run(command, self.checkout.path, timeout=timeout, env=env, log=log)

    async def altered(self, commit: str) -> list[str]:
        """Return the tracked files that no longer match the commit."""
        listing = await self.git.run(
            "diff", "--name-only", "-z", "--ignore-submodules=untracked", commit, "--", check=False
        )
        return listing.fields if listing.ok else ["the repository itself"]
