"""Ends a task and removes its worktree, having first put away whatever else it holds."""

from __future__ import annotations

import shlex
import time

import anyio
import anyio.to_thread

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.core import Core
from coordinatord.landing.submissions import Submissions
from coordinatord.store.records import Task
from coordinatord.system import inspection
from coordinatord.system.waiting import unstoppable
from coordinatord.tasks import salvage
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.restore import restore
from coordinatord.tasks.snapshot import Snapshot, snapshot
from coordinatord.worktrees.checkout import Checkout


class Finisher:
    def __init__(
        self, core: Core, tasks: Tasks, handover: Handover, submissions: Submissions
    ) -> None:
        self._core, self._store, self._tasks = core, core.store, tasks
        self._handover, self._submissions = handover, submissions

    async def finish(
        self, task: Task, force: bool = False, caller: int | None = None, dry_run: bool = False
    ) -> Json:
        async with self._tasks.locks[task.name]:
            if self._store.tasks[task.id].finished:
                return self._answer(task)
            if not (checkout := self._tasks.checkout(task)).exists:
                await restore(self._core, task, checkout)
            state = await snapshot(checkout)
            branch = await self._core.operator_git.resolve(f"refs/heads/{task.branch}")
            unlanded = await self._unlanded(task, state, branch)
            if unlanded and not force:
                raise Error(
                    "unlanded_work",
                    f"{task.name} has {unlanded}.",
                    "Land it with `agents-shim submit --wait`, or save it under a ref with "
                    f"`agents-shim finish --force {shlex.quote(task.name)}`.",
                )
            await self._require_removable(checkout, state, caller)
            if dry_run:
                return {"task": task.name}
            await unstoppable(self._remove(task, checkout, state, branch, bool(unlanded)))
            return self._answer(task)

    async def _unlanded(self, task: Task, state: Snapshot, branch: str | None) -> str | None:
        if state.dirty or state.operation:
            return f"uncommitted changes: {some(state.dirty) or state.operation}"
        if waiting := self._submissions.open_for(task):
            return f"a submission that is {waiting[-1].state}"
        for commit in {state.head, branch or state.head}:
            _, merged = await self._handover.preview(task, commit)
            if not (merged and merged.empty):
                return f"commits that have not landed, up to {commit[:10]}"
        return None

    async def _require_removable(
        self, checkout: Checkout, state: Snapshot, caller: int | None
    ) -> None:
        if users := await anyio.to_thread.run_sync(inspection.working_in, checkout.path, caller):
            raise Error(
                "busy",
                f"The worktree is in use by {some(users)}.",
                "Finish it once they have ended.",
            )
        if (checkout.private / "locked").exists():
            raise Error("busy", "The worktree is locked.", f"git worktree unlock {checkout.path}")
        # A ref of ours cannot hold another repository's files or commits.
        nested = [path for path in state.untracked if path.endswith("/")]
        if (checkout.path / ".gitmodules").exists():
            unpushed = await checkout.git.text(
                *("submodule", "--quiet", "foreach", "--recursive"),
                'test -z "$(git status --porcelain -uall; git rev-list -1 --all --not --remotes'
                ' --tags)" || echo "$displaypath"',
            )
            nested += unpushed.splitlines()
        if nested:
            raise Error(
                "unlanded_work",
                f"{some(nested)} is a repository of its own, with work that exists nowhere else.",
                "Push that work or move it away, then finish again.",
            )

    async def _remove(
        self, task: Task, checkout: Checkout, state: Snapshot, branch: str | None, unlanded: bool
    ) -> None:
        # While this task is still live, so that a change by its agent is not taken for trusted.
        await self._tasks.git_settings.refresh()
        self._submissions.cancel(task)
        saved = await salvage.save_commits(self._core, task, checkout, state, branch, unlanded)
        leftovers = await salvage.put_aside(self._core, task, checkout)
        if await snapshot(checkout) != state:
            raise Error("busy", "The worktree changed just now.", "Finish it once it is idle.")
        text = f"Finished {task.name}."
        if saved:
            what = "Its unlanded work is saved" if unlanded else "Commits it had abandoned are kept"
            text += f" {what} as {saved}."
        facts: Json = {"saved": saved, "unlanded": unlanded, "leftovers": leftovers}
        # Nothing is deleted until the end is stored, so a crash leaves the task whole or finished.
        checkout.path.rename(checkout.withdrawn)
        try:
            with self._store.transaction():
                self._store.tasks.update(task.id, finished=time.time())
                spent = self._store.worktrees.update(
                    task.worktree, state="making", commit=branch or ""
                )
                self._core.record("finished", text, task.name, **facts)
        except Error:
            checkout.withdrawn.rename(checkout.path)
            raise
        await self._tasks.pool.discard(spent)

    def _answer(self, task: Task) -> Json:
        """From the log, so that a repeated request is told where the work is too."""
        entry = self._store.entries.last(task=task.name, kind="finished")
        assert entry
        saved, leftovers = entry.data["saved"], entry.data["leftovers"]
        way_back = f"To get it back, in any task: git merge {saved}"
        return {
            "task": task.name,
            "saved": saved,
            "leftovers": leftovers,
            "message": entry.text,
            "lines": [f"Files that git does not track are in {leftovers}."] if leftovers else [],
            "next": way_back if entry.data["unlanded"] else None,
        }
