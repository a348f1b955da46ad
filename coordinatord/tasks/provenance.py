"""Finds out whose commits a task's branch holds, since agents merge, rebase and cherry-pick.

Each worktree's reflog says which commits were made in it. A rebase gives a commit a new id, but
keeps its author, date and message, so those identify it where the id does not.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from coordinatord.config import Target
from coordinatord.git.clean_room import CleanRoom, parse_refs
from coordinatord.git.commands import Git
from coordinatord.landing.change import Commit, Work, read_log
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import Borrowed, Task
from coordinatord.system.layout import REFS

_MAKES_COMMIT = re.compile(
    r"(commit|cherry-pick|revert|am)\b(?!: fast-forward)|(merge|pull)\b.*: Merge made"
    r"|rebase.* \((squash|fixup|reword)\)"
)
_FAST_FORWARDS = re.compile(r"(merge|pull)\b.*: Fast-forward")
MAX_OPERATOR_COMMITS = 2000


class Provenance(NamedTuple):
    borrowed: list[Borrowed]
    merged_branches: list[str]


class _Move(NamedTuple):
    """An entry of a worktree's reflog."""

    commit: Commit
    reflog: str
    action: str


async def _moves(git: Git, *reflogs: str) -> list[_Move]:
    arguments = ("--walk-reflogs", "--ignore-missing", *reflogs)
    rows = await read_log(git, arguments, "%gD", "%gs", check=False)
    return [_Move(commit, *more) for commit, more in rows]


def _reflog_of(task: Task) -> str:
    return f"worktrees/{Path(task.path).name}/HEAD"


class Tracer:
    """Sorts the new commits of a submission into the task's own, merged branches, and others'."""

    def __init__(self, room: CleanRoom, operator_git: Git, store: Store) -> None:
        self._room, self._git, self._store = room, operator_git, store

    async def trace(
        self, work: Work, new: Sequence[Commit], target: Target, tip: str
    ) -> Provenance:
        moves = await _moves(self._git, _reflog_of(work.task))
        made_here = [move.commit for move in moves if _MAKES_COMMIT.match(move.action)]
        own_ids, own_identities = (
            {each.id for each in made_here},
            {each.identity for each in made_here},
        )
        if not (unknown := [commit for commit in new if commit.id not in own_ids]):
            return Provenance([], [])
        by_others = await self._made_in_other_tasks(work.task, unknown)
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
        abandoned = await self._left_by_finished_tasks(work, moves, tip)
        operators = await self._operators_identities(tip)
        borrowed = []
        for commit in (each for each in unknown if each in not_merged_in):
            if owner := by_others.get(commit.id) or by_others.get(commit.identity):
                borrowed.append(Borrowed(commit.id, f"the task {owner.name}", owner.id))
            elif commit.id in shared:
                borrowed.append(Borrowed(commit.id, f"another branch than {target}"))
            elif commit.identity in operators:
                borrowed.append(Borrowed(commit.id, "the operator"))
            elif commit.id in abandoned:
                borrowed.append(Borrowed(commit.id, "a finished task"))
        return Provenance(borrowed, branch_tips)

    async def _made_in_other_tasks(
        self, task: Task, commits: Collection[Commit]
    ) -> dict[object, Task]:
        """Map the id and the identity of each commit that another task made to that task."""
        store = self._store
        others = {_reflog_of(each): each for each in store.tasks.live() if each.id != task.id}
        owners: dict[object, Task] = {}
        for move in await _moves(self._git, *others) if others else ():
            if _MAKES_COMMIT.match(move.action) and (
                owner := others.get(move.reflog.partition("@{")[0])
            ):
                owners[move.commit.id] = owners[move.commit.identity] = owner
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
        self, work: Work, moves: Sequence[_Move], tip: str
    ) -> set[str]:
        """Return the work's commits that `finish` saved, unless the task merged the saved ref."""
        listing = await self._git.text("for-each-ref", "--format=%(objectname)", f"{REFS}/saved")
        if not (saved := set(listing.split())):
            return set()
        taken_up = saved & (
            {commit.id for commit in work.commits} | {move.commit.id for move in moves}
        )
        not_asked_for = await self._only_in(work.commit, [tip, *taken_up])
        return not_asked_for - await self._only_in(work.commit, [tip, *saved])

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

    async def _operators_identities(self, tip: str) -> set[tuple[str, str, str]]:
        branches = ("HEAD", "--exclude=task-*", "--branches", "--not", tip)
        newest = (f"-{MAX_OPERATOR_COMMITS}", "--ignore-missing", *branches)
        return {commit.identity for commit, _ in await read_log(self._git, newest, check=False)}
