"""Gives a rebuilt candidate the id of an equal commit that CI already knows.

A forge keeps checks by commit, and two builds of one candidate differ in their commit time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from coordinatord.git.commands import Git
from coordinatord.landing.change import Commit, read_commits

MAX_TWINS = 2000


class Twins:
    """Owns the ids of those commits, each under all that it holds except its commit time."""

    def __init__(self, git: Git) -> None:
        self._git = git
        self._ids: dict[object, str] = {}

    async def add(self, commits: Iterable[str], tip: str) -> None:
        """Take in these commits, with the candidates before them. A later one takes precedence."""
        for newest in commits:
            line = await read_commits(
                self._git, "--first-parent", "--ignore-missing", newest, f"^{tip}"
            )
            if line:
                trees = await self._git.text("rev-parse", *(f"{c.id}^{{tree}}" for c in line))
                for commit, tree in zip(line, trees.split(), strict=True):
                    self._ids[_key(commit.parents, tree, commit.message, commit)] = commit.id
        self._ids = dict(list(self._ids.items())[-MAX_TWINS:])

    def find(self, parents: Sequence[str], tree: str, message: str, by: Commit) -> str | None:
        return self._ids.get(_key(parents, tree, message, by))


def _key(parents: Sequence[str], tree: str, message: str, by: Commit) -> object:
    return *parents, tree, message.strip(), by.name, by.email, by.date
