"""Finds out whose commits a task's branch holds, since agents merge, rebase and cherry-pick.

Each worktree's reflog says which commits were made in it. A rebase gives a commit a new id, but
keeps its author, date and message, so those identify it where the id does not. An amend or a
squash of someone else's commit does not make its changes the task's own.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from coordinatord.config import Target
from coordinatord.git.clean_room import CleanRoom, parse_refs
from coordinatord.git.commands import Change, Git
from coordinatord.landing.admission.folded import has_changes_of
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.change import Commit, Work, read_commits, read_log
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import Borrowed, Task
from coordinatord.system.layout import REFS

_MAKES_COMMIT = re.compile(
    r"(commit|cherry-pick|revert|am)\b(?!: fast-forward)|(merge|pull)\b.*: Merge made"
    r"|rebase.* \((squash|fixup|reword)\)"
)
_FAST_FORWARDS = re.compile(r"(merge|pull)\b.*: Fast-forward")
# After a reset, only the content of the next commit shows whether it was a squash.
_FOLDS = re.compile(r"commit \(amend\)|reset: |rebase.* \((squash|fixup|reword)\)")
MAX_OPERATOR_COMMITS = 2000
Identity = tuple[str, str, str]


class Provenance(NamedTuple):
    borrowed: list[Borrowed]
    merged_branches: list[str]


class Move(NamedTuple):
    """An entry of a worktree's reflog."""

    commit: Commit
    reflog: str
    action: str


async def read_reflog(git: Git, *reflogs: str) -> list[Move]:
    arguments = ("--walk-reflogs", "--ignore-missing", *reflogs)
    rows = await read_log(git, arguments, "%gD", "%gs", check=False)
    return [Move(commit, *more) for commit, more in rows]


def _reflog_of(task: Task) -> str:
    return f"worktrees/{Path(task.path).name}/HEAD"


class Tracer:
    """Sorts the new commits of a submission into the task's own, merged branches, and others'."""

    def __init__(self, room: CleanRoom, operator_git: Git, store: Store) -> None:
        self._room, self._git, self._store = room, operator_git, store

    async def trace(
        self, work: Work, merged: Merged | None, target: Target, tip: str
    ) -> Provenance:
        moves = await read_reflog(self._git, _reflog_of(work.task))
        carried, branch_tips = await self._carried(
            work, merged.commits if merged else work.commits, moves, target, tip
        )
        folded = await self._folded(work, merged.changes, moves, tip) if merged else []
        return Provenance([*carried, *folded], branch_tips)

    async def _carried(
        self, work: Work, new: Sequence[Commit], moves: Sequence[Move], target: Target, tip: str
    ) -> Provenance:
        made_here = [move.commit for move in moves if _MAKES_COMMIT.match(move.action)]
        own_ids = {each.id for each in made_here}
        if not (unknown := [commit for commit in new if commit.id not in own_ids]):
            return Provenance([], [])
        by_others = await self._made_in_other_tasks(work.task, unknown)
        own_identities = {each.identity for each in made_here}
        unknown = [c for c in unknown if c.id in by_others or c.identity not in own_identities]
        shared = (
            await self._on_shared_branches(work, target, tip)
            & {c.id for c in unknown} - by_others.keys()
        )
        merged = {
            parent for commit in new if commit.id not in shared for parent in commit.parents[1:]
        }
        merged |= {move.commit.id for move in moves if _FAST_FORWARDS.match(move.action)}
        # What a task merged under an earlier target was meant to keep it up to date, not to land.
        is_retargeted = work.task.target not in (None, str(target))
        not_merged_in, branch_tips = work.split(() if is_retargeted else shared & merged)
        unknown = [commit for commit in unknown if commit in not_merged_in]
        on_branches = [
            Borrowed(commit.id, f"another branch than {target}")
            for commit in unknown
            if commit.id in shared and commit.identity not in by_others
        ]
        rest = [c for c in unknown if c.id not in shared or c.identity in by_others]
        owned = await self._with_owners(work, rest, by_others, moves, tip)
        return Provenance([*owned, *on_branches], branch_tips)

    async def _folded(
        self, work: Work, changes: Mapping[str, Change], moves: Sequence[Move], tip: str
    ) -> list[Borrowed]:
        """Find the commits of others that an amend or a squash has made part of the task's own."""
        replaced = {old.commit.id for new, old in pairwise(moves) if _FOLDS.match(new.action)}
        if not replaced:
            return []
        made_here = [move for move in moves if _MAKES_COMMIT.match(move.action)]
        own_ids = {move.commit.id for move in made_here}
        # An amend keeps the identity of the commit that it replaces, whoever made that.
        own_identities = {m.commit.identity for m in made_here if not _FOLDS.match(m.action)}
        lost = [
            commit
            for commit in await self._commits(*replaced, "--not", work.commit, tip)
            if commit.id not in own_ids and commit.identity not in own_identities
        ]
        if not lost:
            return []
        by_others = await self._made_in_other_tasks(work.task, lost)
        folded = [
            replace(each, is_folded=True)
            for each in await self._with_owners(work, lost, by_others, moves, tip)
            if await has_changes_of(self._room.reader, each.commit, changes)
        ]
        await self._room.take_in((each.commit for each in folded), tip)
        return folded

    async def _with_owners(
        self,
        work: Work,
        commits: Sequence[Commit],
        by_others: Mapping[object, Task],
        moves: Sequence[Move],
        tip: str,
    ) -> list[Borrowed]:
        """Say whose each commit is. Leave out those that nobody else is known to have made."""
        abandoned = await self._left_by_finished_tasks(work, moves, tip)
        operators = await self._operators_identities(tip)
        borrowed = []
        for commit in commits:
            if owner := by_others.get(commit.id) or by_others.get(commit.identity):
                borrowed.append(Borrowed(commit.id, f"the task {owner.name}", owner.id))
            elif commit.identity in operators:
                borrowed.append(Borrowed(commit.id, "the operator"))
            elif commit.identity in abandoned:
                borrowed.append(Borrowed(commit.id, "a finished task"))
        return borrowed

    async def _made_in_other_tasks(
        self, task: Task, commits: Collection[Commit]
    ) -> dict[object, Task]:
        """Map the id and the identity of each commit that another task made to that task."""
        store = self._store
        others = {_reflog_of(each): each for each in store.tasks.live() if each.id != task.id}
        owners: dict[object, Task] = {}
        for move in await read_reflog(self._git, *others) if others else ():
            if _MAKES_COMMIT.match(move.action) and (
                owner := others.get(move.reflog.partition("@{")[0])
            ):
                owners[move.commit.id] = owners[move.commit.identity] = owner
        # What the task was started from stays the other task's work, also once that is finished.
        if origin := task.builds_on:
            for commit in await self._commits(origin.commit, "--not", task.base):
                for key in (commit.id, commit.identity):
                    owners.setdefault(key, store.tasks[origin.task_id])
        # A finished task has no reflog. What the operator turned down may not even be taken up.
        for row in store.carried.of_commits([commit.id for commit in commits]):
            submission = store.submissions[row.submission]
            was_turned_down = submission.state is State.CANCELLED and submission.detail.get(
                "by_operator"
            )
            if was_turned_down and submission.task_id != task.id:
                owners.setdefault(row.commit, store.tasks[submission.task_id])
        return owners

    async def _left_by_finished_tasks(
        self, work: Work, moves: Sequence[Move], tip: str
    ) -> set[Identity]:
        """Return the commits that `finish` saved, except under a ref that the task has merged."""
        listing = await self._git.text("for-each-ref", "--format=%(objectname)", f"{REFS}/saved")
        if not (saved := set(listing.split())):
            return set()
        seen = [*work.commits, *(move.commit for move in moves)]
        taken_up = saved & {id for commit in seen for id in (commit.id, *commit.parents)}
        left = await self._commits(*saved, "--not", tip, *taken_up)
        return {commit.identity for commit in left}

    async def _commits(self, *revisions: str) -> list[Commit]:
        return await read_commits(self._room.reader, "--ignore-missing", *revisions)

    async def _on_shared_branches(self, work: Work, target: Target, tip: str) -> set[str]:
        """Return the work's commits that a long-lived branch already has."""
        folder = "refs/remotes" if target.remote else "refs/heads"
        refs = parse_refs(
            await self._git.text("for-each-ref", "--format=%(objectname) %(refname)", folder)
        )
        tips = {id for ref, id in refs.items() if not ref.startswith("refs/heads/task-")}
        private = await self._only_in(work.commit, [tip, *tips])
        return {commit.id for commit in work.commits} - private

    async def _only_in(self, commit: str, others: Iterable[str]) -> set[str]:
        question = "".join(f"{line}\n" for line in (commit, *(f"^{other}" for other in others)))
        answer = await self._room.reader.run(
            "rev-list", "--ignore-missing", "--stdin", stdin=question.encode()
        )
        return set(answer.text.split())

    async def _operators_identities(self, tip: str) -> set[Identity]:
        branches = ("HEAD", "--exclude=task-*", "--branches", "--not", tip)
        newest = (f"-{MAX_OPERATOR_COMMITS}", "--ignore-missing", *branches)
        return {commit.identity for commit, _ in await read_log(self._git, newest, check=False)}
