"""Carries out the planner's decisions, under one config.

All that it holds in memory can be rebuilt from the store. A new config, an unexpected error and a
crash are therefore all handled by starting a new engine.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import anyio

from agents_shim.protocol import Error
from coordinatord.git.target_tip import TargetTip
from coordinatord.landing.candidates.builder import CandidateBuilder
from coordinatord.landing.candidates.candidate import Base, Candidate
from coordinatord.landing.candidates.chain import Built, Chain, Walk
from coordinatord.landing.change import Work
from coordinatord.landing.forge.checks import EndedChecks
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.jobs import JobRunner
from coordinatord.landing.passes import Passes
from coordinatord.landing.planner import Planner
from coordinatord.landing.planner.evidence import Suspect
from coordinatord.landing.planner.hints import named_submissions
from coordinatord.landing.planner.terms import Job, Link, Ruling
from coordinatord.landing.publish.pusher import Pusher
from coordinatord.landing.red_target import RedTargetWatch
from coordinatord.landing.rulings import Rulings
from coordinatord.landing.state import Part, QueueState
from coordinatord.landing.verdicts import Failing, Purpose, Step, Verdict
from coordinatord.store.outcomes import Refusal
from coordinatord.system.waiting import Backoff, Bell, Signal

# A run waits at least this long for its prefix to be built, and at most as long as a run takes.
MIN_BUILD_WAIT = 0.5


class Engine:
    """Owns the chain of candidates, and the jobs and the push that are running."""

    def __init__(
        self,
        planner: Planner,
        tip: TargetTip,
        state: QueueState,
        builder: CandidateBuilder,
        gates: Gates,
        pusher: Pusher,
        rulings: Rulings,
    ) -> None:
        self.planner, self._tip, self._state = planner, tip, state
        self._builder, self._gates, self._pusher, self._rulings = builder, gates, pusher, rulings
        self._chain, self._walk = Chain(builder), Walk()
        self._base, self._outside_moves = builder.base_at(tip.commit), tip.outside_moves
        self._works: dict[int, Work] = {}
        self._withdrawn: list[int] = []
        self._expected = 0
        self.urgent: set[int] = set()
        """The bumped submissions. While one is queued, no batch gives way to later work."""
        self._passes = Passes(gates, rulings)
        self._runner = JobRunner(planner, builder, self._chain, gates, self._passes, self._works)
        self._push_refusals: dict[str, Refusal] = {}
        self._resolved: dict[int, Sequence[str]] = {}
        self._jobs: dict[Job, anyio.CancelScope] = {}
        self._checked: dict[int, tuple[Built, Verdict]] = {}
        self._check_ended = Signal()
        self._steering, self._building = Bell(), Bell()
        self._red_target = RedTargetWatch(planner, tip, self.wake)
        self._is_pushing, self._idle_since = False, anyio.current_time()

    # What others tell it

    def admit(self, work: Work) -> None:
        self._catch_up()
        if work.id not in self._works:
            self._works[work.id] = work
            self.planner.add(work.id)
        self._steering.ring()

    def withdraw(self, id: int) -> None:
        """It is dropped later, since a landing must first be seen as a move of the tip."""
        self._withdrawn.append(id)
        self._steering.ring()

    def expect(self, count: int) -> None:
        """Say how many submissions are about to be admitted."""
        self._expected = count
        self._steering.ring()

    def wake(self) -> None:
        self._steering.ring()

    @property
    def red_cause(self) -> Error | None:
        return self._red_target.cause

    async def check(self, work: Work) -> tuple[Built, Verdict]:
        """Gate some work alone on the target, when the queue can spare a slot."""
        self._works[work.id] = work
        self.planner.add_check(work.id)
        self.wake()
        try:
            while work.id not in self._checked:
                await self._check_ended.wait()
            return self._checked.pop(work.id)
        finally:
            self._drop(work.id)
            self.wake()

    async def control(self, step: Step) -> Verdict:
        return await self._runner.control(Job(Purpose.CONTROL, step=step), self._tip.commit)

    # Steering

    async def run(self) -> None:
        await self._gates.refresh_surroundings()
        await self._builder.twins.add(self._gates.on_forge.earlier_commits(), self._base.commit)
        async with anyio.create_task_group() as self._group:
            for signal in (self._tip.moved, self._state.changed):
                self._group.start_soon(self._wake_at, signal)
            self._group.start_soon(self._extend_chain)
            self._group.start_soon(self._red_target.run)
            self._group.start_soon(self._gates.warm_up, self._base.commit)
            while True:
                self._steer()
                await self._steering.wait()

    async def _wake_at(self, signal: Signal) -> None:
        while True:
            self.wake()
            await signal.wait()

    def _drop(self, id: int) -> None:
        self._works.pop(id, None)
        self._resolved.pop(id, None)
        self._passes.forget_submission(id)
        self._chain.forget_submission(id)
        self.planner.remove(id)

    def _refuse(self, id: int, refusal: Refusal) -> None:
        self._drop(id)
        self._group.start_soon(self._rulings.refuse, id, refusal, self._outside_moves)

    def _catch_up(self) -> None:
        """Take in what has happened to the target and to the submissions."""
        if self._tip.commit != self._base.commit:
            if landed := self._chain.path_to(self._tip.commit, self._base.commit):
                self.planner.note_landed([each.work.id for each in landed], landed[-1].commit)
                self._gates.baselines.note_landed(landed[-1].tree)
                self._pusher.note_landing()
                self._rulings.save(self.planner.odds.record)
            else:
                self.planner.note_moved()
            self._base, self._outside_moves = (
                self._builder.base_at(self._tip.commit),
                self._tip.outside_moves,
            )
            # The remote may have refused an earlier member of the batch, so the rest may try again.
            self._push_refusals.clear()
            # A refusal may have been for commits of others, which have now landed.
            self._chain.forget(lambda built: isinstance(built, Refusal))
        while self._withdrawn:
            self._drop(self._withdrawn.pop())
        self._cancel_unwanted()

    def _steer(self) -> None:
        self._catch_up()
        while True:
            self._report_conclusions()
            self._walk = walk = self._chain.walk(self._base, self.planner.lineup, self._works)
            if self._take_out_unfit(walk):
                continue
            chain = [candidate for candidate in walk.candidates if not candidate.failure]
            # Where one builds on another or conflicts with it, the order decides who lands.
            in_order = walk.contested or any(each.work.submission.borrowed for each in chain)
            in_order |= not self.urgent.isdisjoint(self.planner.lineup)
            coming = self._coming()
            if length := self._pusher.batch_under_review([each.work.id for each in chain]):
                chain, coming = chain[:length], 0
            decision = self.planner.plan(
                self._links(chain), coming, self._state.is_paused, in_order
            )
            if not decision.again:
                break
        self._cancel_unwanted()
        for job in decision.jobs:
            if job not in self._jobs:
                self._jobs[job] = anyio.CancelScope()
                self._group.start_soon(self._run_job, job, self._jobs[job], self._base, chain)
        if decision.land and not self._is_pushing:
            self._is_pushing = True
            self._group.start_soon(self._land, chain[: decision.land])
        self._tidy(walk)

    def _take_out_unfit(self, walk: Walk) -> bool:
        """Refuse or set aside whatever building or pushing has ruled out. Say if there was any."""
        refused = dict(walk.refused)
        if walk.candidates and (
            refusal := self._push_refusals.pop(walk.candidates[0].commit, None)
        ):
            refused[walk.candidates[0].work.id] = refusal
        for id, refusal in refused.items():
            self._refuse(id, refusal)
        if refused or not walk.candidates or self.planner.red_step:
            return bool(refused)
        *ahead, last = walk.candidates
        if last.failure:
            self.planner.set_aside(
                last.work.id, Suspect(last.failure, {each.work.id for each in ahead})
            )
        return bool(last.failure)

    def _report_conclusions(self) -> None:
        conclusions, self.planner.conclusions = self.planner.conclusions, []
        for ruling, id, failure in conclusions:
            match ruling:
                case Ruling.SUSPECTED:
                    self._rulings.suspect(id, failure)
                case Ruling.CLEARED | Ruling.FLAKE:
                    self._rulings.clear(id, failure if ruling is Ruling.FLAKE else None)
                case Ruling.GUILTY if id in self._works:
                    facts = (
                        self._works[id],
                        failure,
                        self._resolved.get(id, ()),
                        self._outside_moves,
                    )
                    self._group.start_soon(self._rulings.blame, *facts)
                    self._drop(id)
                case Ruling.TARGET_RED:
                    cause = self._rulings.red_target(failure)
                    self._red_target.note_red_run(cause, failure.seconds)
        if conclusions:
            self._rulings.save(self.planner.odds.record)

    def _links(self, chain: Sequence[Candidate]) -> list[Link]:
        return [
            Link(
                candidate.work.id,
                candidate.commit,
                self._passes.is_green(chain[:length]),
                candidate.commit in self._push_refusals,
                self._gates.on_forge.is_left_running(candidate.commit),
            )
            for length, candidate in enumerate(chain, 1)
        ]

    def _coming(self) -> int:
        """Count the candidates that are worth waiting for, because they are quickly built."""
        coming, now = self._walk.unbuilt + self._expected, anyio.current_time()
        if not coming or self._jobs or not self._walk.candidates:
            self._idle_since = now
        patience = max(MIN_BUILD_WAIT, self.planner.odds.record.run_seconds or 60.0)
        return coming if now - self._idle_since < patience and not self._state.cause else 0

    def _tidy(self, walk: Walk) -> None:
        state = self._state
        if walk.missing or (walk.stalled and not state.is_blocked(Part.BUILDING)):
            self._building.ring()
        # While a failed build is tried again, its cause still stands.
        if walk.stalled or not walk.missing:
            state.block(Part.BUILDING, walk.stalled)
        state.block(Part.RED_TARGET, self.red_cause if self.planner.lineup else None)
        if not self.planner.red_step:
            self._red_target.note_green()
        if not self._is_pushing:
            state.unblock(Part.PUSHING)
        if not self._jobs:
            state.unblock(Part.GATING)
        if not (self._chain.building or self._is_pushing):
            parents = {self._base.commit, *(candidate.commit for candidate in walk.candidates)}
            self._chain.keep_only(parents, self._works)
            self._passes.keep_only(self._chain.commits)
            self._builder.keep_numbers_of(walk.candidates)

    def _cancel_unwanted(self) -> None:
        for job in self._jobs.keys() - self.planner.running.keys():
            self._jobs.pop(job).cancel()

    async def _extend_chain(self) -> None:
        """Build the missing candidates, and now and then retry those that could not be built."""
        backoff, retry_at = Backoff(), math.inf
        while True:
            with anyio.CancelScope(deadline=retry_at):
                await self._building.wait()
            if anyio.current_time() >= retry_at:
                self._chain.forget(lambda built: isinstance(built, Error))
                retry_at = math.inf
            while True:
                self._catch_up()
                walk = self._chain.walk(self._base, self.planner.lineup, self._works)
                self.wake()
                if not walk.missing:
                    break
                await self._chain.build(self._base, *walk.missing)
            if not walk.stalled:
                backoff.reset()
            elif retry_at == math.inf:
                retry_at = anyio.current_time() + backoff.next()

    # Running jobs

    async def _run_job(
        self, job: Job, scope: anyio.CancelScope, base: Base, chain: Sequence[Candidate]
    ) -> None:
        backoff = Backoff()
        with scope:
            while True:
                try:
                    built, verdict = await self._runner.run(job, base, chain)
                    break
                except Error as error:
                    self._state.block(Part.GATING, error)
                    await anyio.sleep(backoff.next())
            self._state.unblock(Part.GATING)
            self._catch_up()
            if not scope.cancel_called:
                del self._jobs[job]
                self._conclude(job, built, verdict)
                self._cancel_unwanted()
        self.wake()

    def _conclude(self, job: Job, built: Sequence[Built], verdict: Verdict) -> None:
        last, id = built[-1] if built else None, job.submission
        if last and job.purpose is Purpose.CHECK:
            self._checked[id] = last, verdict
            self._check_ended.notify()
        elif isinstance(last, Refusal):
            self._refuse(id, last)
            return
        elif isinstance(last, Error) and job.purpose is Purpose.RERUN:
            self.planner.send_back(id)  # In the chain it waits without holding a slot.
            return
        named = []
        if verdict.failed:
            named = self._note_failure(built, verdict.failed, verdict.output)
        elif isinstance(last, Candidate) and not (job.tests or last.is_private):
            self._passes.note_pass(last, verdict)
        elif job.purpose is Purpose.CONTROL and self.planner.red_step:
            self._runner.forget_failed_builds()
        if job.purpose is Purpose.PROBE:
            named = [c.work.id for c in self._walk.candidates if verdict.loaded & set(c.paths)]
        self.planner.finished(job, verdict, named)

    def _note_failure(self, built: Sequence[Built], step: Step, output: str) -> list[int]:
        """Return the submissions that changed a file which the output names."""
        chain = [c for c in built if isinstance(c, Candidate) and c.work.id in self._works]
        self._resolved |= {each.work.id: each.change.resolved for each in chain}
        self._passes.note_failure(chain, step)
        return named_submissions(output, {each.work.id: each.paths for each in chain})

    # Pushing

    async def _land(self, chain: Sequence[Candidate]) -> None:
        try:
            if not await self._passes.still_holds(chain):
                return
            result = await self._pusher.push(
                chain[0].parent, self._passes.landings(chain), lambda: self._may_push(chain)
            )
            if result.refusal:
                self._push_refusals[chain[-1].commit] = result.refusal
            if result.gives_way:
                self.planner.send_back(chain[0].work.id)
            if result.checks:
                self._note_request_checks(chain, result.checks)
            self.wake()
            await anyio.sleep(result.delay)
        finally:
            self._is_pushing = False
            self.wake()

    def _note_request_checks(self, chain: Sequence[Candidate], ended: EndedChecks) -> None:
        """From now on those checks are a gate for these submissions, with its reruns and search."""
        verdict = self._gates.on_forge.note_request_checks(self._passes.subject(chain), ended)
        assert verdict.failed
        named = self._note_failure(chain, verdict.failed, verdict.output)
        self._passes.keep_only(())
        if verdict.how is Failing.FAILED:
            self.planner.note_red_request(self._links(chain), verdict, named)

    def _may_push(self, chain: Sequence[Candidate]) -> bool:
        """This is asked at the last moment: nothing was cancelled, and no number was reserved."""
        self._catch_up()
        if any(map(self._builder.has_lost_a_number, chain)):
            self._chain.forget(lambda _: True)
            return False
        return (
            all(self._works.get(each.work.id) is each.work for each in chain)
            and not self._state.is_paused
        )
