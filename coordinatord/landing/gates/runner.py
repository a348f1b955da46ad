"""Runs gates in slots, and remembers which candidates have passed them."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import anyio
import anyio.to_thread

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord import toolchains
from coordinatord.config import Config, Gate
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.git.commands import GITLINK, Change
from coordinatord.landing.planner.terms import Purpose, Verdict
from coordinatord.worktrees.setup import (
    CHECKOUT,
    SETUP,
    SetUpFailed,
    digest,
    files_to_copy,
    machine_state,
)
from coordinatord.worktrees.workspace import Workspace


class Subject(NamedTuple):
    """What a gate is run on."""

    commit: str
    tree: str
    fingerprint: str
    """Equal for two commits whose files and histories differ in nothing but commit times."""


def gates_due(config: Config, changes: Mapping[str, Change]) -> frozenset[str]:
    due = {g.name for g in config.gates if not g.paths or any(map(matcher(g.paths), changes))}
    # Checking a submodule out is what proves that its remote has the commit.
    if ".gitmodules" in changes or any(c.new and c.new.mode == GITLINK for c in changes.values()):
        due.add(CHECKOUT)
    if config.worktree.setup:
        due.add(SETUP)
    return frozenset(due)


def failure_verdict(failure: SetUpFailed) -> Verdict:
    return Verdict(failure.stage, ending=failure.ending, output=failure.output)


async def confirm_from_nothing(
    workspace: Workspace, check: Callable[[], Awaitable[Verdict]], was_red: bool
) -> tuple[Verdict, bool]:
    """Check the target so that only a workspace that was made from nothing can call it red.

    Also return whether the old workspace was at fault.
    """
    if was_red:
        workspace.forget()
    was_unused = workspace.is_unused or was_red
    verdict = await check()
    if not verdict.failed or was_unused:
        return verdict, False
    workspace.forget()
    verdict = await check()
    return verdict, not verdict.failed


class Gates:
    """Owns the gate slots, under one config."""

    def __init__(self, core: Core, config: Config, slots: Sequence[Workspace]) -> None:
        self._core, self._config, self._runs = core, config, core.store.runs
        self._free = list(slots)
        self._vacancies = anyio.Semaphore(len(slots))
        self._numbers = {slot.number for slot in slots}
        # The slots that must start from nothing, since another one held a harmful cache.
        self._suspect_slots: set[int] = set()
        self._surroundings = ""

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[Workspace]:
        """Wait for a slot; a cancelled run gives one back only once its processes are gone."""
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
        with suppress(Error, OSError):  # A real run will meet the same failure, and report it.
            async with self._slot() as slot:
                await slot.prepare(commit)

    async def refresh_surroundings(self) -> str:
        """Return a digest of all that a gate can see outside the candidate."""
        room, settings = self._core.room, self._config.worktree

        def describe() -> str:
            return digest(
                (settings.setup, settings.keep, room.settings.digest, room.tags),
                files_to_copy(self._core.layout.checkout, settings.copy),
                sorted(os.environ.items()),
                machine_state(toolchains.ALL),
            )

        self._surroundings = await anyio.to_thread.run_sync(describe)
        return self._surroundings

    def _due_gates(self, due: Collection[str]) -> list[Gate]:
        return [gate for gate in self._config.gates if gate.name in due]

    def remembered_pass(self, subject: Subject, due: Collection[str]) -> Verdict | None:
        """A gate may use what an earlier one built, so either all of them are skipped or none."""
        if not due:
            return Verdict()
        passed = {
            run.digest for run in self._runs.find(tree=subject.tree) if run.result == "passed"
        }
        digests = _digests(self._due_gates(due), subject, self._surroundings)
        return Verdict(surroundings=self._surroundings) if passed & set(digests[-1:]) else None

    async def run(
        self, subject: Subject, due: Collection[str], purpose: Purpose, tasks: Sequence[str]
    ) -> Verdict:
        await self.refresh_surroundings()
        if verdict := self.remembered_pass(subject, due):
            return verdict
        async with self._slot() as slot:
            return await self._run_gates(slot, subject, self._due_gates(due), purpose, tasks)

    async def control(self, tip: str, name: str, was_red: bool) -> Verdict:
        """Run one gate on the target itself. Whether it works now is not for a cache to say."""
        names = [gate.name for gate in self._config.gates]
        # It may need what the gates before it build.
        gates = self._config.gates[: names.index(name) + 1] if name in names else ()
        tree = await self._core.room.git.text("rev-parse", f"{tip}^{{tree}}")
        async with self._slot() as slot:
            if name == SETUP:
                slot.forget_set_up()
            verdict, slot_was_at_fault = await confirm_from_nothing(
                slot,
                lambda: self._run_gates(slot, Subject(tip, tree, tip), gates, Purpose.CONTROL, []),
                was_red,
            )
            if slot_was_at_fault:
                self._suspect_slots = self._numbers - {slot.number}
            return verdict

    async def _run_gates(
        self,
        slot: Workspace,
        subject: Subject,
        gates: Sequence[Gate],
        purpose: Purpose,
        tasks: Sequence[str],
    ) -> Verdict:
        began, ran, surroundings = time.monotonic(), {CHECKOUT}, self._surroundings
        try:
            if await slot.prepare(subject.commit):
                ran.add(SETUP)
        except SetUpFailed as failure:
            return failure_verdict(failure)
        for gate, key in zip(gates, _digests(gates, subject, surroundings), strict=True):
            failure_of = await self._run_gate(slot, gate, key, subject, purpose, tasks)
            # In a control, an earlier gate with `paths` may have been skipped for the suspect.
            is_optional = purpose is Purpose.CONTROL and gate.paths and gate is not gates[-1]
            if not failure_of:
                ran.add(gate.name)
            elif not is_optional:
                return Verdict(gate.name, frozenset(ran), time.monotonic() - began, *failure_of)
        return Verdict(None, frozenset(ran), time.monotonic() - began, surroundings=surroundings)

    async def _run_gate(
        self,
        slot: Workspace,
        gate: Gate,
        key: str,
        subject: Subject,
        purpose: Purpose,
        tasks: Sequence[str],
    ) -> tuple[str, str] | None:
        """Return how the gate ended and the end of its output, or None if it passed."""
        commit, tree, _ = subject
        with self._core.store.transaction():
            run = self._runs.add(
                gate=gate.name,
                digest=key,
                tree=tree,
                commit=commit,
                purpose=purpose,
                slot=slot.number,
                tasks=list(tasks),
                started=time.time(),
            )
        began, result, ending = time.monotonic(), "cancelled", ""
        try:
            done = await slot.run(gate.run, gate.timeout, self._core.layout.run_log(run.id))
            ending = done.ending
            altered = await slot.altered_files() if done.ok else []
            if altered:
                ending = f"changed {some(altered)}, so it did not test the tree that would land"
            result = "passed" if done.ok and not altered else "failed"
            return None if result == "passed" else (ending, done.tail)
        finally:
            seconds = time.monotonic() - began
            with self._core.store.transaction():
                self._runs.update(run.id, result=result, seconds=seconds)
                if result != "cancelled":
                    self._core.record(
                        "verdict",
                        f"Gate {gate.name} {'passed' if result == 'passed' else ending} on "
                        f"{commit[:10]} ({some(tasks) or 'the target alone'}) in {seconds:.1f} s.",
                        tasks[-1] if tasks else None,
                        run=run.id,
                        commit=commit,
                        result=result,
                    )


def _digests(gates: Sequence[Gate], subject: Subject, surroundings: str) -> list[str]:
    """Return the key under which each gate's pass is remembered. It covers the gates before it."""
    commands = [gate.run for gate in gates]
    return [
        digest(commands[:count], subject.fingerprint, surroundings)
        for count in range(1, len(gates) + 1)
    ]
