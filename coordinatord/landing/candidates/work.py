"""A task's commit, with the history that it would bring to the target."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from coordinatord.git.clean_room import CleanRoom
from coordinatord.store.records import Task

_FORMAT = ("%H", "%P", "%an", "%ae", "%ad", "%B")


class Commit(NamedTuple):
    id: str
    parents: list[str]
    name: str
    email: str
    date: str
    message: str


@dataclass(frozen=True)
class Work:
    task: Task
    commit: str
    commits: list[Commit]
    """Those that the target lacks, children before parents."""
    id: int = 0
    """The submission's; below zero for a check."""

    def split(self, landed: Collection[str]) -> tuple[list[Commit], list[str]]:
        """Return the commits that are new, and the latest of those that have landed as squashes."""
        new, latest = [], []
        spent: set[str] = set()
        for commit in self.commits:
            if commit.id in spent or commit.id in landed:
                latest += [] if commit.id in spent else [commit.id]
                spent.update(commit.parents)
            else:
                new.append(commit)
        return new, latest


async def read_work(room: CleanRoom, task: Task, tip: str, head: str, id: int = 0) -> Work:
    """Take a commit into the clean room, and list what it adds to the tip's history."""
    await room.take_in([head], tip)
    listing = await room.git.run(
        *("rev-list", "--topo-order", "--no-commit-header", "--encoding=UTF-8", "--date=raw"),
        f"--format={'%x00'.join(_FORMAT)}%x00",
        *(head, f"^{tip}", "--"),
    )
    fields = iter(listing.fields)
    commits = [
        Commit(commit.strip(), parents.split(), *rest)
        for commit, parents, *rest in zip(*[fields] * len(_FORMAT), strict=True)
    ]
    return Work(task, head, commits, id)
