"""Finds out whether a change alters what the gates run, through every level that can be read."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from coordinatord.git.commands import Git
from coordinatord.landing.change import ProposedChange
from coordinatord.landing.forge.workflows import read_workflows
from coordinatord.toolchains import ci_files
from coordinatord.toolchains.base import EVERY_FILE
from coordinatord.toolchains.commands import CommandPart, Unread, parts_of

Reader = Callable[[str], Awaitable[bytes | None]]


class GateDefinitions:
    """Owns the list of files that the gates' definition is read from, at the target's tip."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._read_for: object = None
        self._files: set[str] = set()
        self._scripts_at: tuple[str, list[str]] = "", []

    async def changed_parts(self, change: ProposedChange) -> list[CommandPart]:
        git, commands = self._git, [gate.run for gate in change.config.gates]

        forge = change.config.target.forge
        commands += filter(None, (forge.checks, forge.view, forge.merge))
        ci_parts = []
        if change.config.ci_gate:
            ci_parts = [CommandPart(path) for path in change.changes if ci_files.defines_ci(path)]
            commands += await self._ci_scripts(change.tip)

        def reader_at(commit: str) -> Reader:
            async def read(path: str) -> bytes | None:
                if path == EVERY_FILE:
                    return (await git.run("ls-tree", "-r", "-z", "--name-only", commit)).stdout
                return (await git.read([f"{commit}:{path}"]))[0]

            return read

        async def read_new(path: str) -> bytes | None:
            # Only the parts that the base has are compared, so its list of files is enough.
            if path == EVERY_FILE:
                return await reader_at(change.base)(path)
            return await change.read_new(git, path)

        if self._read_for != (change.tip, commands):
            _, self._files = await _definition(commands, reader_at(change.tip))
            self._read_for = change.tip, commands
        if self._files.isdisjoint(change.changes):
            return ci_parts
        before, _ = await _definition(commands, reader_at(change.base))
        after, _ = await _definition(commands, read_new)
        return [*ci_parts, *(part for part, text in before.items() if after.get(part) != text)]

    async def _ci_scripts(self, tip: str) -> list[str]:
        if self._scripts_at[0] != tip:
            workflows = (await read_workflows(self._git, tip)).started
            self._scripts_at = tip, [script for each in workflows for script in each.scripts]
        return self._scripts_at[1]


async def _definition(commands: list[str], read: Reader) -> tuple[dict[CommandPart, str], set[str]]:
    """Return the text of each part of the commands, and the files that were looked at."""
    files: dict[str, str | None] = {}
    while True:
        try:
            return parts_of(commands, files), set(files)
        except Unread as unread:
            content = await read(unread.path)
            files[unread.path] = None if content is None else content.decode("utf-8-sig", "replace")
