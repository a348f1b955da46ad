"""Stores each run of a gate, with its entry in the work log."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agents_shim.text import some
from coordinatord.landing.gates.steps import Subject
from coordinatord.landing.verdicts import Failing, Purpose, Verdict
from coordinatord.store.database import Store
from coordinatord.store.facts import TrackRecord, moving_average
from coordinatord.store.records import Run, RunResult
from coordinatord.system.layout import Layout
from coordinatord.worklog.log import WorkLog


@dataclass
class OpenRun:
    log: Path
    verdict: Verdict | None = None
    """If it is never set, the run counts as cancelled."""

    def write_log(self, text: str) -> None:
        with suppress(OSError):  # A full disk must not change a verdict.
            self.log.write_text(f"{text}\n", "utf-8", "replace")


class RunHistory:
    """Owns the stored runs, and how long each gate usually takes."""

    def __init__(self, layout: Layout, store: Store, log: WorkLog, record: TrackRecord) -> None:
        self._layout, self._store, self._log, self._record = layout, store, log, record

    def on_tree(self, tree: str) -> list[Run]:
        return self._store.runs.on_tree(tree)

    def usual_seconds(self, gate: str) -> float | None:
        return self._record.gate_seconds.get(gate)

    def note_pass(self, gate: str, seconds: float) -> None:
        times = self._record.gate_seconds
        # A gate that has become much slower must not count as overdue in its next runs.
        times[gate] = max(moving_average(times.get(gate), seconds), seconds / 2)

    @contextmanager
    def running(
        self, gate: str, subject: Subject, purpose: Purpose, slot: int, key: str = ""
    ) -> Iterator[OpenRun]:
        """`key` is that under which a pass is remembered."""
        run = Run(
            gate=gate,
            digest=key,
            tree=subject.tree,
            commit=subject.commit,
            purpose=purpose,
            slot=slot,
            tasks=[task.name for task in subject.tasks],
            task_ids=[task.id for task in subject.tasks],
            started=time.time(),
        )
        with self._store.transaction():
            run = self._store.runs.add(run)
        began, open_run = anyio.current_time(), OpenRun(self._layout.run_log(run.id))
        try:
            yield open_run
        finally:
            self._end(run, subject, open_run.verdict, anyio.current_time() - began)

    def _end(self, run: Run, subject: Subject, verdict: Verdict | None, seconds: float) -> None:
        result: RunResult = "cancelled"
        if verdict and verdict.how is not Failing.UNANSWERED:
            result = "failed" if verdict.failed else "passed"
        is_probe = run.purpose == Purpose.PROBE
        with self._store.transaction():
            self._store.runs.update(run.id, result=result, seconds=seconds)
            if verdict:
                self._log.record(
                    "probe" if is_probe else "verdict",
                    f"{'A probe of gate' if is_probe else 'Gate'} {run.gate} "
                    f"{verdict.ending or 'passed'} on {run.commit[:10]} "
                    f"({some(run.tasks) or 'the target alone'}) in {seconds:.1f} s.",
                    subject.tasks[-1] if subject.tasks else None,
                    run=run.id,
                    commit=run.commit,
                    result=result,
                )
