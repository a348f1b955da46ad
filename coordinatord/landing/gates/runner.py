"""Runs gates in slots, and remembers which candidates have passed them."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio
import anyio.to_thread

from agents_shim.protocol import Error
from agents_shim.text import redact, some
from coordinatord import toolchains
from coordinatord.config import Config, Gate
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing.gates.baseline import Baselines
from coordinatord.landing.gates.command import Outcome, run_gate
from coordinatord.landing.gates.history import RunHistory
from coordinatord.landing.gates.on_forge import ForgeSteps
from coordinatord.landing.gates.steps import (
    CHECKOUT,
    SET_UP,
    Subject,
    confirm_from_nothing,
    failure_verdict,
    step_of,
    target_subject,
)
from coordinatord.landing.verdicts import EarlyStop, Failing, Purpose, Step, Verdict
from coordinatord.store.database import Store
from coordinatord.system.layout import Layout
from coordinatord.worktrees.copies import files_to_copy
from coordinatord.worktrees.setup import SetUpFailed, digest, machine_state
from coordinatord.worktrees.workspace import Workspace

_UNLIMITED = EarlyStop()
# A probe that hangs names no test, so the search goes on with whole runs.
_PROBE_LIMIT = EarlyStop(least_patience=60.0)


class Gates:
    """Owns the gate slots, under one config."""

    def __init__(
        self,
        config: Config,
        layout: Layout,
        room: CleanRoom,
        store: Store,
        history: RunHistory,
        on_forge: ForgeSteps,
        slots: Sequence[Workspace],
    ) -> None:
        self._config, self._layout, self._room = config, layout, room
        self._history, self.on_forge = history, on_forge
        self.baselines = Baselines(store)
        self._free = list(slots)
        self._vacancies = anyio.Semaphore(len(slots))
        self._slot_numbers = {slot.number for slot in slots}
        # The slots that must start from nothing, since another one held a harmful cache.
        self._suspect_slots: set[int] = set()
        # The gates that have passed despite a failing test, and so are never stopped at one.
        self._tolerant: set[str] = set()
        self._surroundings = ""

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[Workspace]:
        """Wait for a slot. A cancelled run gives one back only once its processes are gone."""
        async with self._vacancies:
            slot = self._free.pop(0)
            if slot.number in self._suspect_slots:
                self._suspect_slots.remove(slot.number)
                slot.forget()
            try:
                yield slot
            finally:
                self._free.insert(0, slot)

    async def warm_up(self, commit: str) -> None:
        if self._config.gates:
            with suppress(Error, OSError):  # A real run will meet the same failure, and report it.
                async with self._slot() as slot:
                    await slot.prepare(commit)

    async def refresh_surroundings(self) -> str:
        """Return a digest of all that a gate can see outside the candidate."""
        room, settings = self._room, self._config.worktree
        self._surroundings = digest(
            (settings.setup, settings.keep, room.settings.digest, room.tags),
            await files_to_copy(self._layout.checkout, settings.copy),
            sorted(os.environ.items()),
            await anyio.to_thread.run_sync(machine_state, toolchains.ALL),
        )
        return self._surroundings

    def _failed_before(self, subject: Subject) -> set[str]:
        """A gate that has failed on these very files is due, whatever its `paths` say."""
        return {run.gate for run in self._history.on_tree(subject.tree) if run.result == "failed"}

    def _due_gates(self, subject: Subject) -> list[Gate]:
        failed = self._failed_before(subject)
        return [
            gate
            for gate in self._config.gates
            if step_of(gate) in subject.due or gate.name in failed
        ]

    def remembered_pass(self, subject: Subject) -> Verdict | None:
        is_done = self.on_forge.has_passed(subject, self._failed_before(subject))
        return self._remembered_local_pass(subject) if is_done else None

    def _remembered_local_pass(self, subject: Subject) -> Verdict | None:
        """A gate may use what an earlier one built, so either all of them are skipped or none."""
        runs = self._history.on_tree(subject.tree)
        if not (gates := self._due_gates(subject)):
            return None if subject.due.difference(self.on_forge.steps) else Verdict()
        key = _keys(gates, subject, self._surroundings)[-1]
        has_passed = any(run.digest == key and run.result == "passed" for run in runs)
        return Verdict(surroundings=self._surroundings) if has_passed else None

    async def run(self, subject: Subject, purpose: Purpose, limits: EarlyStop) -> Verdict:
        await self.refresh_surroundings()
        verdict = self._remembered_local_pass(subject) or await self._run_here(
            subject, purpose, limits
        )
        if verdict.failed or subject.is_private:
            return verdict
        return await self.on_forge.run(subject, self._failed_before(subject), purpose, verdict)

    async def _run_here(self, subject: Subject, purpose: Purpose, limits: EarlyStop) -> Verdict:
        gates = self._due_gates(subject)
        async with self._slot() as slot:
            verdict = await self._run_gates(slot, subject, gates, purpose, limits)
            if verdict.how is Failing.SILENCED and await self._was_baseline_wrong(slot, verdict):
                return await self._run_gates(slot, subject, gates, purpose, limits)
            return verdict

    async def _was_baseline_wrong(self, slot: Workspace, silenced: Verdict) -> bool:
        """Gate a target whose tests are not known, and say whether it lacks these tests too."""
        assert silenced.failed
        target, gate = await self.target_subject(self._room.tip.commit), silenced.failed.name
        if self.baselines.measured_on.get(gate) == target.tree:
            return False
        control = await self._run_gates(slot, target, self._up_to(silenced.failed), Purpose.CONTROL)
        return not (control.failed or self.baselines.has_any(gate, silenced.tests))

    async def probe(
        self, subject: Subject, step: Step, tests: Collection[str], purpose: Purpose
    ) -> Verdict:
        """Run only these tests of one gate. It is red only if a test fails and the command does."""
        async with self._slot() as slot:
            gates = self._up_to(step)
            verdict = await self._run_gates(slot, subject, gates, purpose, _PROBE_LIMIT, tests)
        return verdict if verdict.tests else replace(verdict, failed=None)

    async def target_subject(self, tip: str) -> Subject:
        return await target_subject(self._room.git, tip)

    async def control(self, tip: str, step: Step, was_red: bool) -> Verdict:
        """Run one step on the target itself. No remembered pass can say whether it works now."""
        subject = await self.target_subject(tip)
        if step in self.on_forge.steps:
            return await self.on_forge.control(subject, step, was_red)
        async with self._slot() as slot:
            if step == SET_UP:
                slot.forget_set_up()
            verdict, slot_was_at_fault = await confirm_from_nothing(
                slot,
                lambda: self._run_gates(slot, subject, self._up_to(step), Purpose.CONTROL),
                was_red,
            )
            if slot_was_at_fault:
                self._suspect_slots = self._slot_numbers - {slot.number}
            return verdict

    def _up_to(self, step: Step) -> Sequence[Gate]:
        """Return a gate with those before it, which may build what it needs."""
        steps = [step_of(gate) for gate in self._config.gates]
        return self._config.gates[: steps.index(step) + 1] if step in steps else ()

    async def _run_gates(
        self,
        slot: Workspace,
        subject: Subject,
        gates: Sequence[Gate],
        purpose: Purpose,
        limits: EarlyStop = _UNLIMITED,
        only: Collection[str] | None = None,
    ) -> Verdict:
        began, ran, surroundings = anyio.current_time(), {CHECKOUT}, self._surroundings
        try:
            if await slot.prepare(subject.commit):
                ran.add(SET_UP)
        except SetUpFailed as failure:
            return failure_verdict(failure)
        verdict, purpose = Verdict(), Purpose.PROBE if only else purpose
        for gate, key in zip(gates, _keys(gates, subject, surroundings), strict=True):
            is_last = gate is gates[-1]
            with self._history.running(
                gate.name, subject, purpose, slot.number, "" if only else key
            ) as run:
                outcome = await self._run_gate(
                    slot, gate, run.log, limits, only if is_last else None
                )
                if not outcome.finished.ok:
                    verdict = _failure(gate, outcome)
                elif only and is_last:
                    verdict = Verdict(
                        ran=frozenset([step_of(gate)] if outcome.tests.passed else [])
                    )
                else:
                    verdict = await self._judge_pass(slot, gate, purpose, subject, outcome)
                run.verdict = verdict = replace(verdict, loaded=outcome.tests.loaded)
            ran |= verdict.ran
            # An earlier gate with `paths` may have been skipped in the run that is being explained.
            is_optional = gate.paths and not is_last and (only or purpose is Purpose.CONTROL)
            if verdict.failed and not is_optional:
                tests = verdict.tests if is_last or not only else {}
                return replace(
                    verdict, tests=tests, ran=frozenset(ran), seconds=anyio.current_time() - began
                )
        seconds = anyio.current_time() - began
        return Verdict(
            loaded=verdict.loaded, ran=frozenset(ran), seconds=seconds, surroundings=surroundings
        )

    async def _run_gate(
        self,
        slot: Workspace,
        gate: Gate,
        log: Path,
        limits: EarlyStop,
        only: Collection[str] | None,
    ) -> Outcome:
        if gate.name in self._tolerant:
            limits = limits._replace(stop_at_failure=False)
        return await run_gate(slot, gate, log, limits, self._history.usual_seconds(gate.name), only)

    async def _judge_pass(
        self, slot: Workspace, gate: Gate, purpose: Purpose, subject: Subject, outcome: Outcome
    ) -> Verdict:
        """A command that succeeded must also have tested the right files, with all their tests."""
        step, output = step_of(gate), outcome.finished.tail
        if altered := await slot.altered_files():
            ending = f"changed {some(altered)}, so it did not test the tree that would land"
            return Verdict(step, Failing.ALTERED, ending, output)
        if outcome.tests.failed:
            self._tolerant.add(gate.name)
        self._history.note_pass(gate.name, outcome.finished.seconds)
        if purpose is Purpose.CONTROL:
            self.baselines.note_control(gate.name, subject.tree, outcome.tests)
        elif purpose is not Purpose.PROBE and (
            silenced := self.baselines.silenced_tests(gate, subject, outcome.tests, slot.project)
        ):
            ending = f"passed without {some(silenced)}"
            return Verdict(
                step, Failing.SILENCED, ending, "\n".join(silenced), dict.fromkeys(silenced, "")
            )
        return Verdict(ran=frozenset([step]))


def _failure(gate: Gate, outcome: Outcome) -> Verdict:
    done, how, ending = outcome.finished, Failing.FAILED, outcome.finished.ending
    if outcome.was_overdue:
        how, ending = (
            Failing.OVERDUE,
            f"was stopped after {done.seconds:.0f} s, far longer than usual",
        )
    elif outcome.was_stopped_at_failure:
        ending = "was stopped at its first failing test"
    elif done.status is None:
        how = Failing.TIMED_OUT
    tests = (
        {test: redact(text) for test, text in outcome.tests.failed.items()}
        if how is Failing.FAILED
        else {}
    )
    can_probe = bool(gate.rerun or not gate.junit)
    return Verdict(step_of(gate), how, ending, done.tail, tests, can_probe)


def _keys(gates: Sequence[Gate], subject: Subject, surroundings: str) -> list[str]:
    """Return the key under which each gate's pass is remembered. It covers the gates before it."""
    commands = [gate.run for gate in gates]
    return [
        digest(commands[:count], subject.fingerprint, surroundings)
        for count in range(1, len(gates) + 1)
    ]
