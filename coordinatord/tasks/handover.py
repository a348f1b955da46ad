"""Reads what a task's worktree would hand to the queue, and refuses what is not ready."""

from __future__ import annotations

from dataclasses import dataclass, replace

import anyio
import msgspec

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.git.commands import GitError
from coordinatord.landing.admission import Admission, rules
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.change import Work, read_work
from coordinatord.review import labels
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason, Refusal
from coordinatord.store.records import Submission, Task
from coordinatord.system.failures import as_error
from coordinatord.tasks.provenance import Tracer
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.snapshot import Snapshot, snapshot
from coordinatord.tasks.undone_removals import head_before_update, undone_removals
from coordinatord.worktrees.home import WorktreeHome


@dataclass
class Handover:
    """Turns a task's worktree into a submission that is not stored yet."""

    home: WorktreeHome
    store: Store
    tasks: Tasks
    merger: Merger
    admission: Admission

    async def read(self, task: Task, commit: str) -> Work:
        room = self.home.room
        draft = Submission(task_id=task.id, task=task.name, commit=commit, submitted=0)
        try:
            return await read_work(room, task, draft, room.tip.commit)
        except GitError:
            # After a shallow fetch, part of its history may be on the target and nowhere here.
            await room.tip.refresh()
            return await read_work(room, task, draft, room.tip.commit)

    async def preview(self, task: Task, commit: str | None = None) -> tuple[Work, Merged | None]:
        """Return what a commit, or HEAD, adds to the target, or None if it cannot be merged."""
        git = self.tasks.intact_checkout(task).git
        work = await self.read(task, commit or await git.text("rev-parse", "--verify", "HEAD"))
        try:
            return work, await self.merger.merge(self.home.room.tip.commit, work, runs_tools=False)
        except Refusal:
            return work, None

    async def collect(self, task: Task, command: str) -> tuple[Work, Merged | None]:
        """Return a task's work, provided that it is all committed and has something to land."""
        checkout, snapshots = self.tasks.intact_checkout(task), list[Snapshot]()

        async def take_snapshot() -> None:
            snapshots.append(await snapshot(checkout))

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(take_snapshot)
                work, merged = await self.preview(task)
                work = await self._with_provenance(work, merged)
        except ExceptionGroup as failure:
            raise as_error(failure) from failure
        [state] = snapshots
        state.require_committed(state.dirty, command)
        if state.head != work.commit:
            raise Error("dirty", "A commit was made while this was being read.", command)
        if merged:
            await self._point_out_undone_removals(work, merged, command)
            await self._require_landable(work, merged, command)
        return work, merged

    async def _with_provenance(self, work: Work, merged: Merged | None) -> Work:
        config, room = self.home.settings.config, self.home.room
        tracer = Tracer(room, self.home.operator_git, self.store)
        found = await tracer.trace(work, merged, config.target, room.tip.commit)
        review = labels.expected(config, work.task, merged.changes if merged else ())
        return replace(
            work,
            submission=msgspec.structs.replace(
                work.submission, review=review, target=str(config.target), **found._asdict()
            ),
        )

    async def _point_out_undone_removals(self, work: Work, merged: Merged, command: str) -> None:
        """Refuse only once, since the agent may want to keep what has come back."""
        last = self.store.submissions.last_landed_of_task(work.task.id)
        if not (last and last.landing):
            return
        checkout = self.tasks.intact_checkout(work.task)
        earlier = await head_before_update(checkout.git, last.commit, last.landing.commit)
        told = checkout.private / "coordinatord-undone-removals"
        if not earlier or (told.exists() and told.read_text() == earlier):
            return
        _, before = await self.preview(work.task, earlier)
        if before and (paths := await undone_removals(self.home.room.git, before, merged)):
            told.write_text(earlier)
            raise Error(
                Reason.REWRITTEN_HISTORY,
                f"Your commit {earlier[:10]} removed landed work in {some(paths)}, and a later "
                "rebase or merge has brought that work back.",
                f"Remove it again in a new commit, unless you want it. Then run `{command}`.",
            )

    async def _require_landable(self, work: Work, merged: Merged, command: str) -> None:
        try:
            merged.require_clear_intent()
        except Refusal as refusal:
            raise refusal.as_error() from None
        if merged.empty and not merged.merged_branches(work):
            raise Error(
                "nothing_to_land",
                f"There is nothing to land: {self._why_empty(work, merged)}.",
                "Commit a change first, or run `agents-shim finish`.",
            )
        # The queue would refuse markers too. After a merge they are likely enough to look at once.
        # A file that a tool has yet to merge has markers that nobody committed.
        has_merge = any(len(commit.parents) > 1 for commit in merged.commits)
        if has_merge and merged.clean and not merged.needs_tools:
            change = merged.as_change(self.home.settings.config, work, merged.onto)
            objection = await rules.conflict_markers(await self.admission.case_of(change))
            if objection and not objection.is_hold:
                raise Error(
                    "dirty", objection.message, f"Resolve them and commit, then run `{command}`."
                )

    def _why_empty(self, work: Work, merged: Merged) -> str:
        last = self.store.submissions.last_landed_of_task(work.task.id)
        if last and last.landing and last.commit == work.commit:
            cause = f"this commit has landed, as {last.landing.commit[:10]}"
            if last.landing.commit in self.store.facts.removed_commits.get():
                return (
                    f"{cause}, and was then removed; to land it again, cherry-pick it in a new task"
                )
            return cause
        if merged.settled:
            return f"only the queue changes {some(merged.settled)}"
        return f"{self.home.settings.config.target} already has all that this branch holds"
