"""Notices agents that have ended, and removes only what is safe to remove."""

from __future__ import annotations

import logging
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread
import msgspec

from agents_shim.protocol import Error, Json
from coordinatord.store.database import Store
from coordinatord.store.records import Task
from coordinatord.system import inspection
from coordinatord.system.files import is_finder_file
from coordinatord.system.layout import submission_ref
from coordinatord.tasks.finish import Finisher
from coordinatord.tasks.registry import Tasks
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.checkout import LEFTOVERS
from coordinatord.worktrees.home import WorktreeHome

SWEEP_SECONDS = 30.0
# An agent's user may well come straight back to the same worktree.
GRACE_SECONDS = 600.0
RETENTION_DAYS = 30
logger = logging.getLogger("coordinatord")


@dataclass
class Cleanup:
    """Owns the noticing of ended agents, and the removal of what has expired."""

    home: WorktreeHome
    store: Store
    log: WorkLog
    tasks: Tasks
    finisher: Finisher

    def notice_endings(self) -> None:
        for task in self.store.tasks.live():
            agent = task.agent
            if agent and agent.pid and not agent.ended and not _is_alive(agent.pid, agent.born):
                with self.store.transaction():
                    ended = msgspec.structs.replace(agent, ended=time.time())
                    self.store.tasks.update(task.id, agent=ended)
                    self.log.record("agent_ended", "Its agent has ended.", task)

    async def keep_watch(self) -> None:
        """Poll while there are agents, since no portable event reports another process's exit."""
        left_alone: set[tuple[int, float | None]] = set()
        while True:
            watched = [
                task
                for task in self.store.tasks.live()
                if task.agent and task.agent.pid and (task.id, task.agent.ended) not in left_alone
            ]
            for task in watched:
                assert task.agent
                rested = task.agent.ended and time.time() - task.agent.ended > GRACE_SECONDS
                if rested and not self.store.submissions.open_of_task(task.id):
                    left_alone.add((task.id, task.agent.ended))
                    await self._tidy(task, dry_run=False)
            await self.tasks.attached.wait(SWEEP_SECONDS if watched else None)
            with suppress(Error):  # Nothing can be stored for now; the next sweep sees it too.
                self.notice_endings()

    async def _tidy(self, task: Task, dry_run: bool) -> bool:
        if task.plan_failure:
            return False  # It is kept for the operator to look at.
        if dry_run and not self.tasks.checkout(task).exists:
            return False  # Looking at it would mean restoring it.
        try:
            await self.finisher.finish(task, dry_run=dry_run)
        except (Error, OSError) as reason:
            logger.info("Left %s alone: %s", task.name, reason)
            return False
        return True

    async def collect(self, dry_run: bool) -> Json:
        self.notice_endings()
        done = [
            task.name
            for task in self.store.tasks.live()
            if self._is_over(task) and await self._tidy(task, dry_run)
        ]
        cutoff = time.time() - RETENTION_DAYS * 24 * 3600
        logs = _older(self.home.layout.run_logs, cutoff)
        leftovers = _older(self.home.folder / LEFTOVERS, cutoff)
        leftovers = await anyio.to_thread.run_sync(_without_repositories, leftovers)
        refs = await self._spent_refs(cutoff)
        if not dry_run:
            for file in logs:
                file.unlink()
            for folder in leftovers:
                await anyio.to_thread.run_sync(shutil.rmtree, folder)
            deletions = "".join(f"delete {ref}\n" for ref in refs)
            await self.home.operator_git.run("update-ref", "--stdin", stdin=deletions.encode())
        older = f"older than {RETENTION_DAYS} days"
        lines = [f"the worktree of {name}: {self._describe_removal(name)}" for name in done]
        lines += [f"{folder}: ignored files {older}" for folder in leftovers]
        lines += [f"{len(logs)} gate logs {older}"] if logs else []
        lines += [f"{len(refs)} refs of landed submissions {older}"] if refs else []
        return {
            "dry_run": dry_run,
            "tasks": done,
            "logs": len(logs),
            "refs": refs,
            "leftovers": [str(folder) for folder in leftovers],
            "message": ("Would remove:" if dry_run else "Removed:")
            if lines
            else "Nothing to remove.",
            "lines": lines,
        }

    def _describe_removal(self, name: str) -> str:
        text, removal = "idle, with nothing left to land", self.store.tasks.named(name)[0].removal
        if removal and removal.leftovers:
            text += f"; files that git does not track are now in {removal.leftovers}"
        if removal and removal.saved:
            text += f"; commits that it had set aside are kept as {removal.saved}"
        return text

    def _is_over(self, task: Task) -> bool:
        if task.agent and task.agent.pid:
            return bool(task.agent.ended)
        return bool(self.store.submissions.last_landed_of_task(task.id))

    async def _spent_refs(self, cutoff: float) -> list[str]:
        live = {task.id for task in self.store.tasks.live()}
        old = self.store.submissions.landed_before(cutoff)
        refs = {submission_ref(each.commit) for each in old if each.task_id not in live}
        present = await self.home.operator_git.text(
            "for-each-ref", "--format=%(refname)", submission_ref("")
        )
        return sorted(refs.intersection(present.split()))


def _is_alive(pid: int, born: float | None) -> bool:
    now = inspection.birth(pid)
    return now is not None and born is not None and abs(now - born) < 2


def _without_repositories(folders: list[Path]) -> list[Path]:
    """An ignored repository may hold commits that exist nowhere else, so it never expires."""
    return [folder for folder in folders if not any(folder.rglob(".git"))]


def _older(folder: Path, cutoff: float) -> list[Path]:
    return sorted(
        path
        for path in folder.glob("*")
        if path.stat().st_mtime < cutoff and not is_finder_file(path)
    )
