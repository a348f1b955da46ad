"""The records of what a submission is, and of what it would change."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coordinatord.config import Config
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import Change, Git
from coordinatord.store.records import Submission, Task

_FORMAT = ("%H", "%P", "%an", "%ae", "%ad", "%B")


class Commit(NamedTuple):
    id: str
    parents: list[str]
    name: str
    email: str
    date: str
    message: str

    @property
    def identity(self) -> tuple[str, str, str]:
        """What a rebase or a cherry-pick keeps."""
        return self.email, self.date, self.message.strip()


@dataclass(frozen=True)
class Work:
    """A submission, with the history that it would bring to the target."""

    task: Task
    submission: Submission
    """For a check it is not stored, and its id is below zero."""
    commits: Sequence[Commit]
    """Those that the target lacks, children before parents."""
    reviewed: Mapping[str, str] | None = None
    """The fingerprints of the diff that passed review, if reviews are in use."""
    reviewed_resolutions: Collection[str] = ()
    """The files of which the reviewers were told that the queue had merged them."""

    @property
    def id(self) -> int:
        return self.submission.id

    @property
    def commit(self) -> str:
        return self.submission.commit

    @property
    def is_check(self) -> bool:
        return self.id < 0

    def split(self, landed: Collection[str]) -> tuple[list[Commit], list[str]]:
        """Return the commits that are new, and the latest of those that have landed as squashes."""
        new, latest = [], []
        behind_landed: set[str] = set()
        for commit in self.commits:
            if commit.id in behind_landed:
                behind_landed.update(commit.parents)
            elif commit.id in landed:
                latest.append(commit.id)
                behind_landed.update(commit.parents)
            else:
                new.append(commit)
        return new, latest


@dataclass(frozen=True)
class ProposedChange:
    """What one submission would do to one commit. Holds, review and approval all judge this."""

    config: Config
    work: Work
    tip: str
    base: str
    """The tip, or the candidate that is ahead of it."""
    changes: Mapping[str, Change]
    """The actual diff, before numbering and generators."""
    commits: Sequence[Commit]
    """The commits that are new to the base."""
    resolved: Sequence[str] = ()
    """The files whose conflicts the queue settled."""

    async def read_new(self, git: Git, path: str) -> bytes | None:
        """Return a file as it would be after the change."""
        [content] = await git.read(
            [self.changes[path].new if path in self.changes else f"{self.base}:{path}"]
        )
        return content


async def read_work(room: CleanRoom, task: Task, submission: Submission, tip: str) -> Work:
    """Take a submission's commit into the clean room, and list what it adds to the tip."""
    await room.take_in([submission.commit], tip)
    return Work(task, submission, await read_commits(room.git, submission.commit, f"^{tip}"))


async def read_commits(git: Git, *revisions: str) -> list[Commit]:
    return [commit for commit, _ in await read_log(git, ("--topo-order", *revisions))]


async def read_log(
    git: Git, arguments: Sequence[str], *extra_fields: str, check: bool = True
) -> list[tuple[Commit, list[str]]]:
    """Return the commits that `git log` lists, each with the values of some more format fields."""
    fields = (*_FORMAT, *extra_fields)
    listing = await git.run(
        *("log", "--no-show-signature", "--encoding=UTF-8", "--date=raw"),
        f"--format={'%x00'.join(fields)}%x00",
        *(*arguments, "--"),
        check=check,
    )
    rows = zip(*[iter(listing.fields)] * len(fields), strict=True)
    return [
        (Commit(id.strip(), parents.split(), name, email, date, message), more)
        for id, parents, name, email, date, message, *more in rows
    ]


def covers(judged: Mapping[str, str], current: Mapping[str, str]) -> bool:
    """Say whether a diff holds nothing that an earlier one did not, by their fingerprints."""
    return current.items() <= judged.items()
