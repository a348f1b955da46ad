"""Runs gates in slots, and remembers which trees have passed them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Config, Gate
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.git.commands import GITLINK, Change
from coordinatord.landing.planner.terms import Purpose, Verdict
from coordinatord.worktrees.checkout import CHECKOUT, SETUP, Unprepared
from coordinatord.worktrees.workspace import Slot


def gates_due(config: Config, changes: Mapping[str, Change]) -> frozenset[str]:
    due = {g.name for g in config.gates if not g.paths or any(map(matcher(g.paths), changes))}
    # Checking a submodule out is what proves that its remote has the commit.
    if any(change.new and change.new.mode == GITLINK for change in changes.values()):
        due.add(CHECKOUT)
    return frozenset(due)


class Gates:
    def __init__(self, core: Core, config: Config) -> None:
        self._core, self._config, self._runs = core, config, core.store.runs
        self._free = [Slot(core, number) for number in range(config.queue.slots)]
        self._vacancies = anyio.Semaphore(config.queue.slots)
        self._digests = {
            gate.name: hashlib.sha256(repr((gate.run, config.worktree.setup)).encode()).hexdigest()
            for gate in config.gates
        }

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[Slot]:
        """Wait for a slot; a cancelled run gives one back only once its processes are gone."""
        async with self._vacancies:
            slot = self._free.pop(0)
            try:
                yield slot
            finally:
                self._free.insert(0, slot)

    async def warm_up(self, commit: str) -> None:
        with suppress(Error):  # A real run will meet the same failure, and report it.
            async with self._slot() as slot:
                await slot.prepare(commit)
            # Git reads again every file that was written in the same second as the index.
            await anyio.sleep(1)
            if slot in self._free[:1]:
                async with self._slot() as slot:
                    await slot.git.run("update-index", "-q", "--refresh", check=False)

    def _unproven(self, tree: str, due: Collection[str]) -> list[Gate]:
        passed = {run.digest for run in self._runs.find(tree=tree) if run.result == "passed"}
        gates = self._config.gates
        return [g for g in gates if g.name in due and self._digests[g.name] not in passed]

    def already_green(self, tree: str, due: Collection[str]) -> bool:
        return CHECKOUT not in due and not self._unproven(tree, due)

    async def run(
        self, commit: str, tree: str, due: Collection[str], purpose: Purpose, tasks: Sequence[str]
    ) -> Verdict:
        if purpose is Purpose.CONTROL:
            # The question is whether the gate works now, which no cache can answer.
            gates = [gate for gate in self._config.gates if gate.name in due]
        elif self.already_green(tree, due):
            return Verdict()
        else:
            gates = self._unproven(tree, due)
        async with self._slot() as slot:
            began, ran = time.monotonic(), {CHECKOUT}
            if SETUP in due:
                slot.checkout.forget_set_up()
            try:
                ran |= {SETUP} if await slot.prepare(commit) else set()
            except Unprepared as failure:
                return Verdict(failure.stage, ending=failure.ending, output=failure.output)
            for gate in gates:
                if failure_of := await self._run_gate(slot, gate, commit, tree, purpose, tasks):
                    return Verdict(gate.name, frozenset(ran), time.monotonic() - began, *failure_of)
                ran.add(gate.name)
            return Verdict(None, frozenset(ran), time.monotonic() - began)

    async def _run_gate(
        self, slot: Slot, gate: Gate, commit: str, tree: str, purpose: Purpose, tasks: Sequence[str]
    ) -> tuple[str, str] | None:
        """Return how the gate ended and the end of its output, or None if it passed."""
        with self._core.store.transaction():
            run = self._runs.add(
                gate=gate.name,
                digest=self._digests[gate.name],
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
            altered = await slot.altered(commit) if done.ok else []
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
