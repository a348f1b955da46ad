"""Warns of conflicts while there is time: an agent about the target, the operator about tasks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, islice

import anyio

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.config.in_force import Settings
from coordinatord.git.target_tip import TargetTip
from coordinatord.store.database import Store
from coordinatord.store.records import Task
from coordinatord.system.workers import Workers
from coordinatord.tasks.activity import FEW, PATIENCE_SECONDS, REST
from coordinatord.tasks.trial_merges import Draft, TargetConflict, TrialMerger

LOOK_AGAIN_SECONDS = 30.0
# One round merges at most this many new pairs of tasks. The next round goes on from there.
MAX_NEW_PAIRS = 50
# When very many tasks change one file, the oldest are compared with the others.
MAX_PAIRS_FOR_A_FILE = 200


@dataclass
class Forecast:
    """Owns the conflicts that are known in advance, and which of them each agent has been told."""

    store: Store
    settings: Settings
    workers: Workers
    tip: TargetTip
    trials: TrialMerger

    def __post_init__(self) -> None:
        self._conflicts: dict[int, TargetConflict] = {}
        self._told: dict[int, TargetConflict] = {}
        self._pairs: dict[tuple[int, int], frozenset[str]] = {}
        self._round: anyio.Event | None = None
        self._rest_until = 0.0
        self._to_look_at: set[int] = set()

    async def follow_target(self) -> None:
        """After each landing, merge every task that is being worked on, one at a time."""
        examined = None
        while True:
            while self.tip.commit == examined:
                await self.tip.moved.wait()
            examined, began, live = self.tip.commit, time.monotonic(), self.store.tasks.live()
            for id in self._conflicts.keys() - {task.id for task in live}:
                self._forget(id)
            for task in live:
                if self._is_worked_on(task, are_few=len(live) <= FEW):
                    await self._examine(task)
            # Resting for as long as the round took leaves the machine to the gates.
            await anyio.sleep(time.monotonic() - began)

    def note_activity(self, task: Task) -> None:
        """An edit may conflict with what landed before it, so look again soon."""
        if task.base != self.tip.commit and task.id not in self._to_look_at and not task.read_only:
            self._to_look_at.add(task.id)
            self.workers.spawn(self._look_again, task)

    async def _look_again(self, task: Task) -> None:
        await anyio.sleep(LOOK_AGAIN_SECONDS)
        self._to_look_at.remove(task.id)
        if not self.store.tasks[task.id].finished:
            await self._examine(task)

    def _is_worked_on(self, task: Task, are_few: bool) -> bool:
        if task.read_only:
            return False
        if task.agent and task.agent.pid:
            return not task.agent.ended
        return are_few and not self.store.submissions.open_of_task(task.id)

    async def _examine(self, task: Task) -> None:
        conflict = None
        with suppress(Error, OSError):  # A warning is only a help. The queue still decides.
            conflict = await self.trials.against_target(task)
        if conflict:
            self._conflicts[task.id] = conflict
        else:
            self._forget(task.id)

    def _forget(self, task_id: int) -> None:
        self._conflicts.pop(task_id, None)
        self._told.pop(task_id, None)

    async def current_warning(self, task: Task) -> Json | None:
        """Merge the task now, and describe its conflict with the target, if it has one."""
        await self._examine(task)
        return self._tell(task) if task.id in self._conflicts else None

    def new_warning(self, task: Task) -> Json | None:
        """Describe a conflict that the agent has not been told of. This reads only memory."""
        if self._conflicts.get(task.id) == self._told.get(task.id):
            return None
        return self._tell(task)

    def note_synced(self, task: Task) -> None:
        self._forget(task.id)

    def _tell(self, task: Task) -> Json:
        conflict = self._told[task.id] = self._conflicts[task.id]
        return {
            "files": list(conflict.files),
            "message": f"Your work conflicts with what has landed on "
            f"{self.settings.config.target}, in {some(conflict.files, 10)}.",
            "next": "Commit your work, run `agents-shim sync`, and resolve the conflict.",
        }

    async def between_tasks(self, changing: Mapping[int, frozenset[str]]) -> list[Json]:
        """List the groups of tasks that conflict with each other. Slow merges show up later."""
        shared = _shared_files(changing)
        are_few = len(changing) <= FEW
        if shared and not self._round and (are_few or time.monotonic() >= self._rest_until):
            self._round = anyio.Event()
            self.workers.spawn(self._merge_pairs, shared, self._round)
        if shared and self._round and are_few:
            with anyio.move_on_after(PATIENCE_SECONDS):
                await self._round.wait()
        rivals: defaultdict[str, set[int]] = defaultdict(set)
        for pair, files in shared.items():
            for path in files.intersection(self._pairs.get(pair, ())):
                rivals[path].update(pair)
        groups: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for path, ids in sorted(rivals.items()):
            groups[tuple(self.store.tasks[id].name for id in sorted(ids))].append(path)
        return [{"tasks": names, "files": files} for names, files in sorted(groups.items())]

    async def _merge_pairs(
        self, shared: Mapping[tuple[int, int], set[str]], done: anyio.Event
    ) -> None:
        began, merges = time.monotonic(), 0
        try:
            drafts = await self._drafts(shared)
            self._pairs = {pair: files for pair, files in self._pairs.items() if pair in shared}
            for pair in (pair for pair in shared if drafts.keys() >= set(pair)):
                first, second = (drafts[id] for id in pair)
                files = self.trials.known(first, second)
                if files is None and merges < MAX_NEW_PAIRS:
                    merges += 1
                    with suppress(Error, OSError):  # One of them may have been finished meanwhile.
                        files = await self.trials.between(first, second)
                self._pairs[pair] = files or frozenset()
        finally:
            self._rest_until = began + (1 + REST) * (time.monotonic() - began)
            self._round = None
            done.set()

    async def _drafts(self, shared: Mapping[tuple[int, int], set[str]]) -> dict[int, Draft]:
        paths: defaultdict[int, set[str]] = defaultdict(set)
        for pair, files in shared.items():
            for id in pair:
                paths[id] |= files
        drafts = {}
        for id, files in paths.items():
            with suppress(Error, OSError):  # Its worktree is gone, which status shows.
                drafts[id] = await self.trials.draft(self.store.tasks[id], files)
        return drafts


def _shared_files(changing: Mapping[int, frozenset[str]]) -> dict[tuple[int, int], set[str]]:
    """Map each pair of tasks to the files that both change. Only those pairs need a merge."""
    changers: defaultdict[str, list[int]] = defaultdict(list)
    for id, files in sorted(changing.items()):
        for path in files:
            changers[path].append(id)
    shared: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
    for path, ids in changers.items():
        for pair in islice(combinations(ids, 2), MAX_PAIRS_FOR_A_FILE):
            shared[pair].add(path)
    return shared
