"""The queue as the rest of the daemon sees it. It keeps an engine running."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from dataclasses import replace

import anyio

from agents_shim.protocol import Error, Json
from coordinatord.core import Core
from coordinatord.landing.blocks import Blocks
from coordinatord.landing.candidates.chain import Built
from coordinatord.landing.candidates.merging import Merged, Merger
from coordinatord.landing.candidates.work import Work
from coordinatord.landing.engine import Engine
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.publish.publisher import PAUSED, TARGET, Publisher
from coordinatord.landing.submissions import Submissions
from coordinatord.store.outcomes import as_error
from coordinatord.store.records import Submission
from coordinatord.system.waiting import Backoff, Bell, Signal, first_of
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.workspace import FOR_BUILDING, Workspace

_SOURCE = "engine"
STEADY_SECONDS = 1.0
RESTART_SECONDS = 10.0


class Queue:
    def __init__(self, core: Core, allocator: TicketAllocator) -> None:
        self._core, self._allocator = core, allocator
        self.blocks = Blocks(core)
        self.submissions = Submissions(core, allocator)
        self.git_settings = GitSettings(core, self.blocks)
        self.git_settings.on_change = self.restart
        self.publisher = Publisher(
            core, allocator, self.submissions, self.blocks, self.git_settings
        )
        self.merger = Merger(core, allocator)
        # Workspaces outlive an engine, so that a change of settings does not repeat a set-up.
        self._workspaces = [Workspace(core.home, number) for number in range(FOR_BUILDING + 1)]
        self._engine: Engine | None = None
        self._restart, self._replaced = Bell(), Signal()
        self._restarting = False
        self._check_ids = itertools.count(-1, -1)

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                await first_of(self._run_engine, self._restart.wait)
                backoff.reset()
            except Exception as failure:
                self.blocks.set(_SOURCE, as_error(failure))
                await self._restart.wait(backoff.next())

    async def _run_engine(self) -> None:
        config = self._core.config
        try:
            await self.publisher.open(config)
        finally:
            self._restarting = config is not self._core.config
            self._replaced.notify()
        self.blocks.clear(besides=(TARGET, _SOURCE))
        engine = Engine(
            self._core,
            config,
            self._allocator,
            self.publisher,
            self.submissions,
            self.blocks,
            self.merger,
            self._workspaces,
        )
        self._engine, self.submissions.on_change = engine, engine.wake
        self._replaced.notify()
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(engine.run)
                await anyio.sleep(STEADY_SECONDS)
                self.blocks.set(_SOURCE, None)
                await self._watch_for_repairs()
        finally:
            self._engine = None
            self._replaced.notify()

    async def _watch_for_repairs(self) -> None:
        """Git's settings are spread over many files, which are only watched during a block."""
        while True:
            while not self.blocks.first:
                await self._core.logged.wait()
            await anyio.sleep(STEADY_SECONDS)
            with suppress(Error, OSError):  # The block may be that nothing can be written.
                await self.git_settings.refresh()

    def restart(self) -> None:
        """Start over from the store, under the current config."""
        self._restart.ring()
        self._restarting = True

    async def restarted(self) -> None:
        if self._restarting:
            with anyio.move_on_after(RESTART_SECONDS):
                while self._restarting:
                    await self._replaced.wait()

    @property
    def paused(self) -> bool:
        return bool(self._core.store.fact(PAUSED))

    def set_paused(self, paused: bool) -> None:
        if paused != self.paused:
            with self._core.store.transaction():
                self._core.store.set_fact(PAUSED, paused)
                word = "paused" if paused else "resumed"
                self._core.record(word, f"The queue was {word}.", None, "operator")
        if self._engine:
            self._engine.wake()

    async def resume(self) -> None:
        """Unpause, accept a rewind and changed git settings, and retry whatever was blocked."""
        blocked = self.blocks.first
        await self.git_settings.accept()
        if self.publisher.rewound_to:
            await self.publisher.accept_rewind()
        if blocked:
            self.restart()
        self.set_paused(False)
        self.publisher.ask()

    def note_submitted(self, submission: Submission, work: Work, merged: Merged | None) -> None:
        """Spare the intake a merge, and make sure of the target before gates are spent on it."""
        if self._engine and merged:
            self._engine.intake.previews[submission.id] = (replace(work, id=submission.id), merged)
        if not self.paused:
            self.publisher.ask()

    async def check(self, work: Work) -> Built:
        answers: list[Built] = []

        async def ask() -> None:
            if not self._engine:
                await anyio.sleep_forever()
            assert self._engine
            answers.append(await self._engine.check(replace(work, id=next(self._check_ids))))

        while not answers:
            await first_of(ask, self._replaced.wait)
        return answers[0]

    @property
    def red_cause(self) -> Error | None:
        return self._engine.red_cause if self._engine else None

    def describe(self) -> Json:
        cause = self.blocks.first
        state = "paused" if self.paused else "blocked" if cause else "running"
        return {
            "state": state,
            "reason": cause.message if cause else None,
            "request": self.publisher.request,
            "code": cause.code if cause else None,
            "next": cause.next if cause else None,
        }

    def progress(self) -> dict[int, Json]:
        """Say where each queued submission stands, and about how long it has to wait."""
        if not (engine := self._engine):
            return {}
        planner = engine.planner
        per_round = planner.stride * planner.slots
        timed = self._core.store.runs.last(result="passed")
        stands: dict[int, Json] = {id: {"stage": "set aside"} for id in planner.suspects}
        stands |= {id: {"stage": "reviewing"} for id in engine.intake.reviewing}
        for at, id in enumerate(planner.lineup, 1):
            stands[id] = {
                "stage": "pushing" if id in self.submissions.in_flight else "waiting",
                "position": at,
                "wait": math.ceil(at / per_round) * planner.gate_seconds if timed else None,
            }
        return stands
