"""Reads what a task's worktree would hand to the queue, and refuses what is not ready."""

from __future__ import annotations

import re

import anyio

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.core import Core
from coordinatord.git.commands import Git, GitError
from coordinatord.landing.candidates.merging import REMOVED, Merged, Merger
from coordinatord.landing.candidates.work import Work, read_work
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.store.outcomes import Refusal, as_error
from coordinatord.store.records import State, Task
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.snapshot import Snapshot, snapshot
from coordinatord.tickets.series import is_attachment


class Handover:
    def __init__(self, core: Core, merger: Merger, publisher: Publisher, tasks: Tasks) -> None:
        self._core, self._publisher, self._tasks = core, publisher, tasks
        self._merger = merger

    async def preview(self, task: Task, revision: str | None = None) -> tuple[Work, Merged | None]:
        """Return what a commit, or HEAD, adds to the target; None if the queue would refuse it."""
        git, room = self._tasks.intact(task).git, self._core.room
        head = revision or await git.text("rev-parse", "--verify", "HEAD")
        try:
            work = await read_work(room, task, tip := self._publisher.tip, head)
        except GitError:
            # After a shallow fetch, part of its history may be on the target and nowhere here.
            await self._publisher.catch_up()
            work = await read_work(room, task, tip := self._publisher.tip, head)
        try:
            return work, await self._merger.merge(tip, work)
        except Refusal:
            return work, None

    async def collect(self, task: Task, command: str) -> tuple[Work, Merged | None]:
        """Return a task's work, provided that it is all committed and has something to land."""
        checkout, seen = self._tasks.intact(task), list[Snapshot]()

        async def look() -> None:
            seen.append(await snapshot(checkout))

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(look)
                work, merged = await self.preview(task)
        except ExceptionGroup as failure:
            raise as_error(failure) from failure
        seen[0].require_committed(seen[0].dirty, command)
        if seen[0].head != work.commit:
            raise Error("dirty", "A commit was made at that very moment.", command)
        if merged and merged.empty:
            last = self._core.store.submissions.last(task_id=task.id, state=State.LANDED)
            cause = f"{self._core.config.target} already has all that this branch holds"
            if last and last.landing and last.commit == work.commit:
                cause = f"this commit has landed, as {last.landing.commit[:10]}"
                if last.landing.commit in self._core.store.fact(REMOVED, ()):
                    cause += (
                        ", and was then removed; to land it again, cherry-pick it in a new task"
                    )
            elif merged.settled:
                cause = f"only the queue changes {some(merged.settled)}"
            raise Error(
                "nothing_to_land",
                f"There is nothing to land: {cause}.",
                "Commit a change first, or run `agents-shim finish`.",
            )
        if merged and any(len(commit.parents) > 1 for commit in merged.commits):
            await self._require_resolved(self._core.room.git, merged, command)
        return work, merged

    async def _require_resolved(self, git: Git, merged: Merged, command: str) -> None:
        """Look for the markers that merging the target leaves; a tutorial's have other labels."""
        label = f"[0-9a-f]{{40,}}|(.*/)?{re.escape(self._core.config.target.branch)}"
        marker = re.compile(rf"(?m)^>{{7}} ({label})\r?$".encode())
        paths = [
            p for p, c in merged.changes.items() if c.new and c.new.is_file and not is_attachment(p)
        ]
        blobs = await git.read(
            f"{t}:{p}" for p in paths for t in (merged.onto, merged.git_merge.tree)
        )
        counts = [len(marker.findall(blob or b"")) for blob in blobs]
        if left := [
            p for p, old, new in zip(paths, counts[::2], counts[1::2], strict=True) if new > old
        ]:
            raise Error(
                "dirty",
                f"Conflict markers were committed in {some(left)}.",
                f"Resolve them and commit, then run `{command}`.",
            )
