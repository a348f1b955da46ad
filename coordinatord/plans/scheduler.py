"""Decides when each task may start, and how the run ends."""

from __future__ import annotations

import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import anyio

from agents_shim.entry import INTERRUPTED
from agents_shim.protocol import REFUSED, UNDECIDED, Error, Json
from agents_shim.text import some
from coordinatord.plans.budget import EACH_TASK, Budget
from coordinatord.plans.plan_file import Plan
from coordinatord.plans.run_state import RunState
from coordinatord.plans.task_runner import TaskRunner
from coordinatord.system.awake import stay_awake
from coordinatord.system.waiting import Signal, first_of


class Scheduler:
    """Owns the runners of one plan, and starts each when its dependencies have landed.

    Two tasks that may change the same file never run at the same time.
    """

    def __init__(self, plan: Plan, state: RunState) -> None:
        self._state = state
        self._runners = {
            step.name: TaskRunner(state, step, Budget("task", EACH_TASK, plan.limits, step.limits))
            for step in plan.task
        }
        self._started: set[TaskRunner] = set()
        self._ended = Signal()
        self._interrupted = False

    async def run(self) -> Json:
        began = time.monotonic()
        # Under nohup, a closed terminal must not end the run.
        hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hang_up) as signals:

            async def wait_for_interrupt() -> None:
                await first_of(signals.__anext__, self._state.connection.daemon_stopped.wait)
                self._interrupted = True

            with anyio.move_on_after(self._state.budget.limit["seconds"]):
                await first_of(self._run_all, wait_for_interrupt, stay_awake)
            for runner in self._runners.values():
                if not runner.row.outcome:
                    await self._end_unfinished(runner)
            return await self._summarise(time.monotonic() - began)

    async def _run_all(self) -> None:
        for runner in self._runners.values():
            if (history := await runner.fetch_history())["done"]:
                runner.landed(history["landed"], "It landed in an earlier run.")
        async with anyio.create_task_group() as group:
            for runner in self._runners.values():
                if not runner.row.outcome:
                    group.start_soon(self._run_when_ready, runner)

    async def _run_when_ready(self, runner: TaskRunner) -> None:
        before = [self._runners[name] for name in runner.step.after]
        while True:
            if not_landed := [
                other.step.name for other in before if other.row.outcome not in (None, "landed")
            ]:
                runner.end(
                    "skipped",
                    f"It comes after {some(not_landed)}, which did not land.",
                    "dependency",
                )
                break
            if all(other.row.outcome for other in before) and not self._overlaps_running_task(
                runner
            ):
                self._started.add(runner)
                await runner.run(before)
                self._started.remove(runner)
                break
            await self._ended.wait()
        self._ended.notify()

    def _overlaps_running_task(self, runner: TaskRunner) -> bool:
        return any(runner.step.competes_with(other.step) for other in self._started)

    async def _end_unfinished(self, runner: TaskRunner) -> None:
        late = f"The run's limit on seconds ({self._state.budget.limit['seconds']:g}) is used up."
        if runner.row.stage == "queue":
            runner.end("queued", "It is still in the queue, and may yet land.")
        elif runner.row.stage == "waiting":
            runner.end("skipped", "The run ended before its turn came.")
        elif self._interrupted:
            runner.end("stopped", "Its work so far is in its worktree.")
        else:
            await runner.fail(runner.row.stage, "limit", late)

    async def _summarise(self, seconds: float) -> Json:
        rows, connection = self._state.rows.values(), self._state.connection
        counts = Counter(row.outcome for row in rows)
        landed = counts.pop("landed", 0)
        message = ", ".join(
            [
                f"{landed} of {len(rows)} landed",
                *(f"{count} {outcome}" for outcome, count in counts.items()),
            ]
        )
        if connection.daemon_stopped.is_set():
            message += "; the run ended because the daemon was stopped"
        costs = [row.cost for row in rows if row.cost is not None]
        totals = {
            "plan": Path(self._state.plan).name,
            "message": f"{message}.",
            "seconds": round(seconds, 3),
            "agent_seconds": round(sum(row.seconds for row in rows), 3),
            "cost": round(sum(costs), 6) if costs else None,
        }
        with suppress(Error):  # The summary matters more than its entry in the log.
            outcomes = {row.name: row.outcome for row in rows}
            await connection.record("plan_end", outcomes=outcomes, **totals)
        undecided = not counts["failed"] and (counts["held"] or counts["queued"])
        if not counts:  # Every task landed.
            status = 0
        elif self._interrupted:
            status = INTERRUPTED
        else:
            status = UNDECIDED if undecided else REFUSED
        return totals | {"tasks": [asdict(row) for row in rows], "exit": status}
