"""Ends a task and removes its worktree, having first saved whatever else it holds."""

from __future__ import annotations

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio.to_thread

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.landing.submissions import Submissions
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import Removal, Task
from coordinatord.system import inspection
from coordinatord.system.waiting import unstoppable
from coordinatord.tasks import salvage
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.restore import restore
from coordinatord.tasks.snapshot import Snapshot, snapshot
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.checkout import Checkout
from coordinatord.worktrees.home import WorktreeHome


@dataclass
class Finisher:
    """Owns the one way in which a task's worktree is removed."""

    home: WorktreeHome
    store: Store
    log: WorkLog
    tasks: Tasks
    handover: Handover
    submissions: Submissions

    async def finish(
        self, task: Task, force: bool = False, caller: int | None = None, dry_run: bool = False
    ) -> Json:
        async with self.tasks.locks[task.name]:
            if removal := self.store.tasks[task.id].removal:
                return _answer(task, removal)
            if not (checkout := self.tasks.checkout(task)).exists:
                await restore(self.home, self.store, self.log, task, checkout)
            state = await snapshot(checkout)
            branch = await self.home.operator_git.resolve(f"refs/heads/{task.branch}")
            await self._require_no_nested_work(checkout, state)
            unlanded = await self._unlanded(task, state, branch)
            if unlanded and not force:
                raise Error(
                    "unlanded_work",
                    f"{task.name} has {unlanded}.",
                    "Land it with `agents-shim submit --wait`, or save it under a ref with "
                    f"`agents-shim finish --force {shlex.quote(task.name)}`.",
                )
            await self._require_idle(checkout, caller)
            if dry_run:
                return {"task": task.name}
            saved = await unstoppable(self._save(task, checkout, state, branch, bool(unlanded)))
            text, late_files = _describe(task, saved, bool(unlanded)), list[str]()
            if self.home.settings.config.worktree.teardown:
                text += await self._tear_down(task, checkout)
                await self._require_idle(checkout, caller)
                # The teardown may have changed files. Those are kept with the ignored ones.
                state = replace(await snapshot(checkout), head=state.head)
                late_files = state.dirty
            leftovers = await self._keep_files(task, checkout, late_files)
            if await snapshot(checkout) != state:
                raise Error("busy", "The worktree changed just now.", "Finish it once it is idle.")
            removal = Removal(text, saved, bool(unlanded), leftovers)
            await unstoppable(self._remove(task, checkout, branch, removal))
            return _answer(task, removal)

    async def _unlanded(self, task: Task, state: Snapshot, branch: str | None) -> str | None:
        if state.dirty or state.operation:
            return f"uncommitted changes: {some(state.dirty) or state.operation}"
        if waiting := self.store.submissions.open_of_task(task.id):
            return f"a submission that is {waiting[-1].state}"
        for commit in {state.head, branch or state.head} - {self._commit_to_disregard(task)}:
            _, merged = await self.handover.preview(task, commit)
            if not (merged and merged.empty):
                return f"commits that have not landed, up to {commit[:10]}"
        return None

    def _commit_to_disregard(self, task: Task) -> str | None:
        """Return the commit that it began at, if that is another task's or a cancelled revert."""
        last = self.store.submissions.last_of_task(task.id)
        if task.revert and last and last.state is State.CANCELLED:
            return task.revert.commit
        return task.builds_on.commit if task.builds_on else None

    async def _require_idle(self, checkout: Checkout, caller: int | None) -> None:
        if users := await anyio.to_thread.run_sync(inspection.working_in, checkout.path, caller):
            raise Error(
                "busy",
                f"The worktree is in use by {some(users)}.",
                "Finish it once they have ended.",
            )
        if (checkout.private / "locked").exists():
            raise Error("busy", "The worktree is locked.", f"git worktree unlock {checkout.path}")

    async def _require_no_nested_work(self, checkout: Checkout, state: Snapshot) -> None:
        """A ref of ours cannot hold another repository's files or commits."""
        if nested := await salvage.repositories_with_own_work(checkout, state):
            raise Error(
                "unlanded_work",
                f"{some(nested)} is a repository of its own, with work that exists nowhere else.",
                "Push that work or move it away, then finish again.",
            )

    async def _save(
        self, task: Task, checkout: Checkout, state: Snapshot, branch: str | None, unlanded: bool
    ) -> str | None:
        # While this task is still live, so that a change by its agent is not taken for trusted.
        await self.tasks.git_settings.refresh()
        self.submissions.cancel(task)
        pinned = [each.commit for each in self.store.submissions.of_task(task.id)]
        target_ref = self.home.settings.config.target.ref
        return await salvage.save_commits(
            task, checkout, state, branch, pinned, target_ref, unlanded
        )

    async def _keep_files(
        self, task: Task, checkout: Checkout, also: Sequence[str] = ()
    ) -> str | None:
        provided = [*self.store.worktrees[task.worktree].provided, *checkout.copied_hooks()]
        return await salvage.keep_ignored_files(task, checkout, provided, also)

    async def _tear_down(self, task: Task, checkout: Checkout) -> str:
        """Run the teardown once it can destroy nothing. Return a sentence about its failure."""
        # A container's files may be out of our reach until the teardown has removed them.
        with suppress(OSError):
            await self._keep_files(task, checkout)
        done = await checkout.tear_down(task.name)
        if not done or done.ok:
            return ""
        return f" Its teardown {done.ending}; `coordinatord log` has the output."

    async def _remove(
        self, task: Task, checkout: Checkout, branch: str | None, removal: Removal
    ) -> None:
        # Nothing is deleted until the end is stored, so a crash leaves the task whole or finished.
        checkout.path.rename(checkout.withdrawn)
        try:
            with self.store.transaction():
                self.store.tasks.update(task.id, finished=time.time(), removal=removal)
                spent = self.store.worktrees.update(
                    task.worktree, state="making", commit=branch or ""
                )
                self.log.record(
                    "finished",
                    removal.message,
                    task,
                    saved=removal.saved,
                    unlanded=removal.unlanded,
                    leftovers=removal.leftovers,
                )
                self.submissions.note_finished(task)
        except Error:
            checkout.withdrawn.rename(checkout.path)
            raise
        await self.tasks.pool.discard(spent)


def _describe(task: Task, saved: str | None, unlanded: bool) -> str:
    what = "Its unlanded work is saved" if unlanded else "Commits that it had set aside are kept"
    return f"Finished {task.name}." + (f" {what} as {saved}." if saved else "")


def _answer(task: Task, removal: Removal) -> Json:
    return {
        "task": task.name,
        "saved": removal.saved,
        "leftovers": removal.leftovers,
        "message": removal.message,
        "lines": [f"Files that git does not track are in {removal.leftovers}."]
        if removal.leftovers
        else [],
        "next": f"To get it back, in any task: git merge {removal.saved}"
        if removal.unlanded
        else None,
    }
