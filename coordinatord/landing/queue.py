"""The queue as the rest of the daemon sees it. It keeps an engine running."""

from __future__ import annotations

import itertools
import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio
import msgspec

from agents_shim.protocol import Error, Json
from coordinatord.config import Config
from coordinatord.landing.admission import Admission
from coordinatord.landing.candidates.builder import CandidateBuilder
from coordinatord.landing.candidates.chain import Built
from coordinatord.landing.candidates.finishing import Finishing
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.change import Work
from coordinatord.landing.engine import Engine
from coordinatord.landing.gates.command import overdue_after
from coordinatord.landing.gates.history import RunHistory
from coordinatord.landing.gates.on_forge import ForgeSteps
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.intake import Intake
from coordinatord.landing.planner import OVERDUE_SECONDS, Planner
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.landing.publish.pusher import Pusher
from coordinatord.landing.rulings import Rulings
from coordinatord.landing.state import Part, QueueState
from coordinatord.landing.submissions import Submissions
from coordinatord.landing.verdicts import Step, Verdict
from coordinatord.review.panel import ReviewPanel
from coordinatord.store.database import Store
from coordinatord.store.facts import TrackRecord
from coordinatord.store.outcomes import State
from coordinatord.system.failures import as_error
from coordinatord.system.waiting import Backoff, Bell, Signal, first_of
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.repository_hooks import RepositoryHooks
from coordinatord.worktrees.workspace import FOR_BUILDING, Workspace

# An engine that has run for this long counts as working again.
STEADY_SECONDS = 1.0
RESTART_SECONDS = 10.0


@dataclass
class Queue:
    """Owns the running engine and its intake, and replaces both when the settings change."""

    home: WorktreeHome
    store: Store
    log: WorkLog
    state: QueueState
    allocator: TicketAllocator
    submissions: Submissions
    merger: Merger
    admission: Admission
    git_settings: GitSettings
    publisher: Publisher

    def __post_init__(self) -> None:
        # Workspaces outlive an engine, so that a change of settings does not repeat a set-up.
        self._workspaces = [Workspace(self.home, number) for number in range(FOR_BUILDING + 1)]
        self._record = self.store.facts.track_record.get() or TrackRecord()
        self._intake: Intake | None = None
        self._restart, self._replaced = Bell(), Signal()
        self._is_restarting = False
        self._check_ids = itertools.count(-1, -1)
        self.git_settings.on_change = self.restart

    def _assemble(self, config: Config) -> Intake:
        layout, room, store, log = self.home.layout, self.home.room, self.store, self.log
        hooks = RepositoryHooks(room, layout.checkout)
        finishing = Finishing(config, room.git, hooks, self._workspaces[FOR_BUILDING])
        builder = CandidateBuilder(
            config, room.git, store, self.allocator, self.merger, self.admission, finishing
        )
        history, publisher = RunHistory(layout, store, log, self._record), self.publisher
        on_forge = ForgeSteps(
            config,
            room,
            store,
            history,
            self.state,
            publisher.forge,
            publisher.remote,
            publisher.branches,
        )
        slots = self._workspaces[: config.queue.slots]
        gates = Gates(config, layout, room, store, history, on_forge, slots)
        pusher = Pusher(
            config, self.home.settings, room.tip, store, log, self.state, self.publisher
        )
        rulings = Rulings(config, room, store, log, self.submissions)
        planner = Planner(config.runs_at_once, self._record)
        engine = Engine(planner, room.tip, self.state, builder, gates, pusher, rulings)
        panel = ReviewPanel(store, log, config, room.git, layout.checkout)
        intake = Intake(
            config,
            room,
            store,
            self.state,
            self.submissions,
            self.merger,
            self.admission,
            panel,
            rulings,
            engine,
        )
        rulings.take_again = self.submissions.on_change = intake.take
        self.submissions.on_bump = intake.put_urgent_first
        return intake

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            try:
                await first_of(self._run_engine, self._restart.wait)
                backoff.reset()
            except Exception as failure:
                self.state.block(Part.ENGINE, as_error(failure))
                await self._restart.wait(backoff.next())

    async def _run_engine(self) -> None:
        config = self.home.settings.config
        try:
            await self.publisher.open(config)
        finally:
            self._is_restarting = config is not self.home.settings.config
            self._replaced.notify()
        self.state.unblock(*set(Part) - {Part.FETCHING, Part.ENGINE, Part.BYPASS})
        self._intake = intake = self._assemble(config)
        for submission in self.store.submissions.in_state(State.QUEUED):
            intake.take(submission.id)
        self._replaced.notify()
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(intake.engine.run)
                group.start_soon(intake.run)
                group.start_soon(self.publisher.branches.keep_tidy)
                await anyio.sleep(STEADY_SECONDS)
                self.state.unblock(Part.ENGINE)
                await self._watch_for_repairs()
        finally:
            self._intake = None
            self._replaced.notify()

    async def _watch_for_repairs(self) -> None:
        """Git's settings are spread over many files, which are only watched during a block."""
        while True:
            while not self.state.cause:
                await self.state.changed.wait()
            await anyio.sleep(STEADY_SECONDS)
            with suppress(Error, OSError):  # The block may be that nothing can be written.
                await self.git_settings.refresh()

    def restart(self) -> None:
        """Start over from the store, under the current config."""
        self._restart.ring()
        self._is_restarting = True

    async def restarted(self) -> None:
        if self._is_restarting:
            with anyio.move_on_after(RESTART_SECONDS):
                while self._is_restarting:
                    await self._replaced.wait()

    async def resume(self) -> None:
        """End a pause, accept a rewound target, and retry at once whatever was blocked."""
        was_blocked = bool(self.state.cause)
        if self.publisher.rewound_to:
            await self.publisher.accept_rewind()
        self.publisher.forget_bypass()
        if "ci_not_started" in self.state.codes:
            self.store.facts.usual_checks.set([])
        if self.state.is_blocked(Part.CI) and self.state.codes & {"ci_not_started", "ci_stalled"}:
            self.publisher.branches.give_up_runs()
        if was_blocked:
            self.restart()
        self.state.set_paused(False)
        self.home.room.tip.request_refresh()

    async def check(self, work: Work) -> tuple[Built, Verdict]:
        """Gate some work alone on the target. If the engine is replaced, the new one is asked."""
        answers = []

        async def ask() -> None:
            if not self._intake:
                await anyio.sleep_forever()
            assert self._intake
            submission = msgspec.structs.replace(work.submission, id=next(self._check_ids))
            answers.append(await self._intake.engine.check(replace(work, submission=submission)))

        while not answers:
            await first_of(ask, self._replaced.wait)
        return answers[0]

    async def control(self, step: Step) -> Verdict:
        """Run one step on the target itself."""
        while not self._intake:
            await self._replaced.wait()
        return await self._intake.engine.control(step)

    @property
    def red_cause(self) -> Error | None:
        return self._intake.engine.red_cause if self._intake else None

    def describe(self) -> Json:
        cause, request = self.state.cause, self.publisher.request
        return {
            "state": "paused" if self.state.is_paused else "blocked" if cause else "running",
            "reason": cause.message if cause else None,
            "request": request and request.url,
            "request_waits_for": request and request.waits_for,
            "code": cause.code if cause else None,
            "next": cause.next if cause else None,
        }

    def overdue_runs(self) -> set[int]:
        usual = self._record.gate_seconds
        return {
            run.id
            for run in self.store.runs.running()
            if time.time() - run.started > overdue_after(usual.get(run.gate), OVERDUE_SECONDS)
        }

    def progress(self) -> dict[int, Json]:
        """Say where each queued submission stands, and about how long it has to wait."""
        if not self._intake:
            return {}
        planner, usual = self._intake.engine.planner, self._record.run_seconds
        # No estimate is better than one that a run has already proved wrong.
        if usual and any(
            time.time() - run.started > 2 * usual + 1 for run in self.store.runs.running()
        ):
            usual = None
        stands: dict[int, Json] = {id: {"stage": "set aside"} for id in planner.suspects}
        stands |= {id: {"stage": "reviewing"} for id in self._intake.reviewing}
        for position, id in enumerate(planner.lineup, 1):
            rounds = max(1, math.ceil(position / (planner.batch_size * planner.slots)))
            stands[id] = {
                "stage": "pushing" if id in self.submissions.in_flight else "waiting",
                "position": position,
                "wait": usual and max(1.0, rounds * usual),
            }
        return stands
