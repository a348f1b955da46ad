"""Gives rejected tasks whose agents have gone to the plan runner's own loop."""

from __future__ import annotations

import os
from collections.abc import Sequence

import anyio
from anyio.abc import TaskGroup

from agents_shim.protocol import Json
from coordinatord.plans.budget import EACH_TASK, Budget
from coordinatord.plans.plan_file import Plan, PlannedTask
from coordinatord.plans.run_state import RunState, TaskProgress
from coordinatord.plans.scheduler import Scheduler
from coordinatord.plans.task_runner import TaskRunner

# No event tells when an agent's process ends, so the daemon is asked again after this long.
LOOK_AGAIN_SECONDS = 10.0
_REST_SECONDS = 1.0


class RepairScheduler(Scheduler):
    """Owns a run whose tasks come from the daemon's rejections, and not from a plan file."""

    def __init__(self, state: RunState, names: Sequence[str], watch: bool) -> None:
        super().__init__(Plan(task=()), state)
        self._names, self._watch = list(names), watch
        # A task that is rejected a second time goes on with what is left of its limits.
        self._budgets: dict[int, Budget] = {}
        self._taken: set[int] = set()
        """The ids of the rejected submissions that this run has taken up."""
        self._left_alone: dict[str, str] = {}

    async def _run_all(self) -> None:
        async with anyio.create_task_group() as group:
            seq = await self._take_rejections(group)
            while self._watch and not self._state.budget.exhausted():
                await self._state.connection.call(
                    "await_entry", after=seq, timeout=LOOK_AGAIN_SECONDS
                )
                await anyio.sleep(_REST_SECONDS)
                seq = await self._take_rejections(group)

    async def _take_rejections(self, group: TaskGroup) -> int:
        """Start a runner for each task that needs one. Return the log's last entry number."""
        found = await self._state.connection.call(
            "repairable", names=self._names, pid=os.getpid(), watching=self._watch
        )
        self._left_alone = found["left_alone"]
        for task in found["tasks"]:
            name, rejection = task["name"], task["rejection"]
            is_running = name in self._runners and self._runners[name] in self._started
            if is_running or rejection["id"] in self._taken:
                continue
            self._taken.add(rejection["id"])
            if task["id"] not in self._budgets:
                self._budgets[task["id"]] = Budget("task", EACH_TASK)
            self._state.rows[name] = TaskProgress(name)
            step = PlannedTask(name=name, spec=task["spec"])
            runner = TaskRunner(self._state, step, self._budgets[task["id"]], rejection)
            self._runners[name] = runner
            self._started.add(runner)
            group.start_soon(self._run_when_ready, runner)
        return int(found["seq"])

    async def _summarise(self, seconds: float) -> Json:
        left_alone = {
            name: why for name, why in self._left_alone.items() if name not in self._runners
        }
        if self._runners:
            return await super()._summarise(seconds) | {"left_alone": left_alone}
        return {"message": "Nothing to repair.", "tasks": [], "left_alone": left_alone, "exit": 0}
