"""Merges unfinished work as the queue would, to find conflicts before anything is submitted."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from coordinatord.git import trees
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import terminated
from coordinatord.landing.candidates.merging import Merger
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import Task
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.snapshot import Snapshot, snapshot

MAX_REMEMBERED = 5000


class Draft(NamedTuple):
    """A task's work as it is now: its commits, and a tree that adds uncommitted changes."""

    task_id: int
    head: str
    tree: str | None
    """None if no uncommitted change matters to the merge."""


class TargetConflict(NamedTuple):
    files: tuple[str, ...]
    fork: str
    """The newest commit of the target that the task has. It changes when the task syncs."""


@dataclass
class TrialMerger:
    """Owns the results of trial merges. It changes no worktree, index or ref, and runs no tool."""

    room: CleanRoom
    tasks: Tasks
    handover: Handover
    merger: Merger

    def __post_init__(self) -> None:
        self._results: dict[tuple[Draft, Draft | str], frozenset[str]] = {}

    async def against_target(self, task: Task) -> TargetConflict | None:
        tip, git = self.room.tip.commit, self.room.reader
        state = await snapshot(self.tasks.intact_checkout(task))
        # In the middle of a merge or a rebase, the agent is already looking at its conflicts.
        if state.operation:
            return None
        landed = self.tasks.store.submissions.last_landed_of_task(task.id)
        if not state.dirty and state.head in (task.base, landed and landed.commit):
            return None
        fork = (await git.run("merge-base", tip, state.head, check=False)).text
        if fork in ("", tip):
            return None
        draft = await self._draft(task, state, await git.diff(fork, tip) if state.dirty else ())
        if draft.head == fork and not draft.tree:
            return None
        if (files := self._results.get((draft, tip))) is None:
            _, merged = await self.handover.preview(task, await self._commit(task, draft))
            files = self._remember(draft, tip, merged.conflicts if merged else ())
        return TargetConflict(tuple(sorted(files)), fork) if files else None

    async def draft(self, task: Task, paths: Collection[str]) -> Draft:
        """Record a task's work, with its uncommitted changes to these paths."""
        return await self._draft(task, await snapshot(self.tasks.intact_checkout(task)), paths)

    def known(self, first: Draft, second: Draft) -> frozenset[str] | None:
        return self._results.get((first, second))

    async def between(self, first: Draft, second: Draft) -> frozenset[str]:
        """Return the files in which the second would conflict, once the first had landed."""
        ahead, behind = (self.tasks.store.tasks[each.task_id] for each in (first, second))
        _, landed = await self.handover.preview(ahead, await self._commit(ahead, first))
        if not landed:
            return self._remember(first, second, ())
        # What conflicts with the target itself is not a matter between these two tasks.
        unmerged = {path: landed.on_target(path) for path in landed.conflicts}
        tree = await trees.edit(
            self.room.git, landed.git_merge.tree, {**landed.settled, **unmerged}
        )
        # With the first as a parent, commits that both have are the merge base, as at a landing.
        onto = await trees.scaffold(self.room.git, tree, [landed.onto, first.head])
        work = await self.handover.read(behind, await self._commit(behind, second))
        try:
            merged = await self.merger.merge(landed.onto, work, onto, runs_tools=False)
        except Refusal:
            return self._remember(first, second, ())
        return self._remember(first, second, merged.conflicts - unmerged.keys())

    def _remember(self, draft: Draft, other: Draft | str, files: Collection[str]) -> frozenset[str]:
        if len(self._results) >= MAX_REMEMBERED:
            self._results.clear()
        result = self._results[draft, other] = frozenset(files)
        return result

    async def _draft(self, task: Task, state: Snapshot, paths: Collection[str]) -> Draft:
        """Only the files that the other side changes are read, so no stray file is stored."""
        edited = [path for path in state.dirty if path in paths]
        if state.operation or not edited:
            return Draft(task.id, state.head, None)
        checkout = self.tasks.intact_checkout(task)
        with checkout.spare_index() as env:
            await checkout.git.run("read-tree", state.head, env=env)
            await checkout.git.run(
                *("update-index", "--add", "--remove", "--replace", "-z", "--stdin"),
                stdin=terminated(edited),
                env=env,
            )
            return Draft(task.id, state.head, (await checkout.git.run("write-tree", env=env)).text)

    async def _commit(self, task: Task, draft: Draft) -> str:
        if not draft.tree:
            return draft.head
        git = self.tasks.intact_checkout(task).git
        return await trees.scaffold(git, draft.tree, [draft.head], "Uncommitted changes")
