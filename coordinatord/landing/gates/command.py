"""Runs one gate's command in a slot, and watches it: for failing tests, and for a hang."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import anyio

from coordinatord.config import Gate
from coordinatord.landing.verdicts import EarlyStop
from coordinatord.system.processes import Finished
from coordinatord.toolchains.runners import TestResults, TestWatcher
from coordinatord.worktrees.workspace import Workspace

POLL_SECONDS = 0.1
# A run is overdue at this many times its usual length.
OVERDUE_FACTOR = 5
# A run that is this close to its usual end is left to finish, and to print its own summary.
NEARLY_DONE_SECONDS = 2.0


class Outcome(NamedTuple):
    finished: Finished
    tests: TestResults
    was_stopped_at_failure: bool = False
    was_overdue: bool = False


def overdue_after(usual_seconds: float | None, least: float | None) -> float:
    return (
        math.inf
        if usual_seconds is None or least is None
        else max(least, OVERDUE_FACTOR * usual_seconds)
    )


async def run_gate(
    slot: Workspace,
    gate: Gate,
    log: Path,
    limits: EarlyStop,
    usual_seconds: float | None,
    only: Collection[str] | None = None,
) -> Outcome:
    """Run the gate, or with `only` just those of its tests."""
    began, stop, has_failed_early = anyio.current_time(), anyio.CancelScope(), False
    stop.deadline = began + overdue_after(usual_seconds, limits.least_patience)
    stop_before = began + (usual_seconds or math.inf) - NEARLY_DONE_SECONDS

    async def stop_at_first_failure() -> None:
        nonlocal has_failed_early
        while not watcher.results().failed:
            await anyio.sleep(POLL_SECONDS)
        # The failure's message may follow its name.
        await anyio.sleep(POLL_SECONDS)
        share_done = watcher.results().share_done
        if share_done is None and usual_seconds:
            share_done = (anyio.current_time() - began) / usual_seconds
        is_too_late = limits.only_in_first_half and (share_done or 0) > 0.5
        if anyio.current_time() < stop_before and not is_too_late:
            has_failed_early = True
            stop.cancel()

    with tempfile.TemporaryDirectory(prefix="coord-tests-") as scratch:
        watcher = TestWatcher(slot.project, Path(scratch), slot.environment, only, gate.junit)
        command = gate.rerun if only and gate.rerun else gate.run
        async with anyio.create_task_group() as group:
            if limits.stop_at_failure:
                group.start_soon(stop_at_first_failure)
            done = await slot.run(
                command, gate.timeout, log, watcher.variables, watcher.read_line, stop
            )
            group.cancel_scope.cancel()
        watcher.read_reports()
        was_stopped = stop.cancelled_caught
        return Outcome(
            done,
            watcher.results(),
            was_stopped and has_failed_early,
            was_stopped and not has_failed_early,
        )
