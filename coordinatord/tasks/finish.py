"""Ends a task and removes its worktree, having first put away whatever else it holds."""

from __future__ import annotations

import shlex
import time

import anyio
import anyio.to_thread

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord import process
from coordinatord.checkout import Checkout
from coordinatord.core import Core
from coordinatord.landing.submissions import Submissions
from coordinatord.store.records import Task
from coordinatord.tasks import salvage
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.repair import repair
from coordinatord.tasks.state import Snapshot, snapshot
from coordinatord.waiting import unstoppable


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
                return {"task": task.name, "saved": None, "message": f"{task.name} is finished."}
            if not (checkout := self._tasks.checkout(task)).exists:
                await repair(self._core, task, checkout)
            state = await snapshot(checkout)
            branch = await self._core.git.resolve(f"refs/heads/{task.branch}")
            unlanded = await self._unlanded(task, state, branch)
            if unlanded and not force:
                raise Error(
                    "unlanded_work",
                    f"{task.name} has {unlanded}.",
                    "Land it with `agents-shim submit --wait`, or save it under a ref with "
                    f"`agents-shim finish --force {shlex.quote(task.name)}`.",
                )
            await self._insist_on_removable(checkout, state, caller)
            if dry_run:
                return {"task": task.name}
            return await unstoppable(self._remove(task, checkout, state, branch, bool(unlanded)))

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

    async def _insist_on_removable(
        self, checkout: Checkout, state: Snapshot, caller: int | None
    ) -> None:
        if users := await anyio.to_thread.run_sync(process.working_in, checkout.path, caller):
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
            unpushed = await checkout.agents_git.text(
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
    ) -> Json:
        self._submissions.cancel(task)
        saved = await salvage.save_commits(self._core, task, checkout, state, branch, unlanded)
        leftovers = await salvage.put_aside(self._core, task, checkout)
        # Unless all is saved, git checks once more, and its refusal is final.
        checked_by_us = unlanded or state.miscalled or (checkout.private / "modules").exists()
        async with self._core.worktree_lock:
            await self._core.git.run(
                *("-c", "status.showUntrackedFiles=all", "worktree", "remove"),
                *(["--force"] if checked_by_us else []),
                checkout.path,
                env=self._core.guest,
            )
        await self._core.git.run("branch", "-D", task.branch, check=False)
        text = f"Finished {task.name}."
        text += f" Its unlanded work is saved as {saved}." if unlanded else ""
        text += (
            f" Commits that it had abandoned are kept as {saved}." if saved and not unlanded else ""
        )
        with self._store.transaction():
            self._store.tasks.update(task.id, finished=time.time())
            self._store.worktrees.delete(id=task.worktree)
            self._core.record("finished", text, task.name, saved=saved, unlanded=unlanded)
        return {
            "task": task.name,
            "saved": saved,
            "leftovers": leftovers,
            "message": text,
            "lines": [f"Files that git does not track are in {leftovers}."] if leftovers else [],
            "next": f"To get it back, in any task: git merge {saved}" if unlanded else None,
        }
