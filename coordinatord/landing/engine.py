"""Carries out the planner's decisions, under one config.

All that it holds in memory can be rebuilt from the store, so a new config, an unexpected error
and a crash are all handled by starting a new engine.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import anyio

from agents_shim.protocol import Error
from coordinatord.config import Config
from coordinatord.core import Core
from coordinatord.landing import messages
from coordinatord.landing.admission.intake import Intake
from coordinatord.landing.blocks import Blocks
from coordinatord.landing.candidates.builder import Base, Candidate, CandidateBuilder
from coordinatord.landing.candidates.chain import Built, Chain, Walk
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.candidates.work import Work
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.planner import Planner
from coordinatord.landing.planner.terms import Job, Link, Purpose, Ruling, Verdict
from coordinatord.landing.publish.publisher import PAUSED, Publisher
from coordinatord.landing.publish.push_failures import PUSH, PushFailures
from coordinatord.landing.submissions import Submissions
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import State
from coordinatord.system.waiting import MAX_BACKOFF_SECONDS, Backoff, Bell
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.workspace import FOR_BUILDING, Workspace

STALL, RED, JOB = "stall", "red", "job"
# A run waits this long at least for its prefix to be built, and at most as long as a run takes.
MIN_BUILD_WAIT = 0.5


class Engine:
    def __init__(
        self,
        core: Core,
        config: Config,
        allocator: TicketAllocator,
        publisher: Publisher,
        submissions: Submissions,
        blocks: Blocks,
        merger: Merger,
        workspaces: Sequence[Workspace],
    ) -> None:
        self._core, self._config, self._allocator = core, config, allocator
        self._publisher, self._submissions, self._blocks = publisher, submissions, blocks
        self._builder = CandidateBuilder(core, config, allocator, merger, workspaces[FOR_BUILDING])
        self._gates = Gates(core, config, workspaces[: config.queue.slots])
        # The submissions that were gated again because something outside the tree had changed.
        self._gated_again: set[int] = set()
        self._chain = Chain(self._builder)
        self.intake = Intake(core, merger, publisher, submissions, blocks, self._admit, self.wake)
        last = core.store.runs.last(result="passed")
        self.planner = Planner(config.queue.slots, *([last.seconds] if last else []))
        self._lander = PushFailures(core, publisher, blocks, self.planner)
        self._walk, self._pushing = Walk(), False
        self._tip, self._moves = Base(publisher.tip, allocator.ledger), publisher.outside_moves
        self._works: dict[int, Work] = {}
        self._stacked: set[int] = set()
        self._changed = [each.id for each in core.store.submissions.find(state=State.QUEUED)]
        self._jobs: dict[Job, anyio.CancelScope] = {}
        self._failures: dict[int, Verdict] = {}
        self._answers: dict[int, Bell] = {}
        self._checked: dict[int, Built] = {}
        self._steering, self._building, self._red = Bell(), Bell(), Bell()
        self._red_cause: Error | None = None
        self._idle_since = time.monotonic()

    async def run(self) -> None:
        await self._gates.refresh_surroundings()
        async with anyio.create_task_group() as self._group:
            for worker in (self.intake.run, self._build, self._follow, self._watch_red_target):
                self._group.start_soon(worker)
            if self._config.gates:
                self._group.start_soon(self._gates.warm_up, self._tip.commit)
            while True:
                self._steer()
                await self._steering.wait()

    def wake(self, changed: int | None = None) -> None:
        self._changed += [changed] if changed else []
        self._steering.ring()

    async def _follow(self) -> None:
        while True:
            self.wake()
            await self._publisher.moved.wait()

    def _admit(self, work: Work) -> None:
        queued = self._core.store.submissions[work.id].state is State.QUEUED
        if queued and work.id not in self._works:
            ahead = {commit.id for each in self._works.values() for commit in each.commits}
            if any(commit.id in ahead for commit in work.commits):
                self._stacked.add(work.id)
            self._works[work.id] = work
            self.planner.add(work.id)
            self.wake()

    def _drop(self, id: int) -> None:
        self._works.pop(id, None)
        self._failures.pop(id, None)
        self._stacked.discard(id)
        self.planner.remove(id)

    def _reject(self, id: int, refusal: Refusal) -> None:
        self._drop(id)
        self.intake.refuse(id, refusal, self._moves)

    @property
    def red_cause(self) -> Error | None:
        return self._red_cause if self.planner.red_gate else None

    async def check(self, work: Work) -> Built:
        """Gate some work alone on the target, when the queue can spare a slot."""
        self._works[work.id], self._answers[work.id] = work, Bell()
        self.planner.add_check(work.id)
        self.wake()
        try:
            await self._answers[work.id].wait()
            return self._checked.pop(work.id)
        finally:
            del self._answers[work.id]
            self._drop(work.id)
            self.wake()

    def _sync(self) -> None:
        """Take in what has happened to the target and to the submissions."""
        if self._publisher.tip != self._tip.commit:
            if self.planner.red_gate:
                self._forget_failures()
            if landed := self._chain.path_to(self._publisher.tip, self._tip.commit):
                self.planner.landed([_link(candidate) for candidate in landed])
                self._lander.note_landing()
            else:
                self.planner.moved()
            self._tip = Base(self._publisher.tip, self._allocator.ledger)
            self._moves = self._publisher.outside_moves
            for candidate in self._walk.candidates:
                candidate.refusal = None  # It may have been for what it was pushed with.
        changed, self._changed = tuple(self._changed), []
        for submission in self._core.store.submissions.find(id=changed) if changed else ():
            self._drop(submission.id)
            if submission.state is State.QUEUED:
                self.intake.add(submission.id)
        self._cancel_unwanted()

    def _steer(self) -> None:
        self._sync()
        paused = self._core.store.fact(PAUSED, False)
        while True:
            self._walk = walk = self._chain.walk(self._tip, self.planner.lineup, self._works)
            for id, refusal in walk.refused.items():
                self._reject(id, refusal)
            if walk.refused:
                continue
            chain = self._with_verdicts(walk.candidates)
            # Where one builds on another or clashes with it, who goes first decides who lands.
            in_order = bool(self._stacked) or walk.contested
            plan = self.planner.plan([*map(_link, chain)], self._coming(), paused, in_order)
            if plan.culprit:
                self._single_out(plan.culprit, chain)
            if not plan.again:
                break
        self._cancel_unwanted()
        for job in plan.jobs:
            if job not in self._jobs:
                self._jobs[job] = anyio.CancelScope()
                self._group.start_soon(self._run_job, job, self._jobs[job], self._tip, chain)
        if plan.land and not self._pushing:
            self._pushing = True
            self._group.start_soon(self._land, chain[: plan.land])
        self._tidy(walk, plan.land)

    def _with_verdicts(self, candidates: list[Candidate]) -> list[Candidate]:
        due: set[str] = set()
        for at, candidate in enumerate(candidates):
            due |= candidate.gates
            # A check may have passed the front candidate's tree since it was first seen.
            if not candidate.verdict and (at == 0 or not candidate.looked_up):
                candidate.looked_up = True
                candidate.verdict = self._gates.remembered_pass(candidate.subject, due)
        # Where a generator failed the culprit is known, so gate all that is ahead of it.
        if len(candidates) > 1 and candidates[-1].broken and not candidates[-2].verdict:
            return candidates[:-1]
        return candidates

    def _coming(self) -> int:
        """Count the candidates that are worth waiting for, because they are quickly built."""
        coming = self._walk.unbuilt + len(self.intake.inbox)
        now = time.monotonic()
        if not coming or self._jobs or not self._walk.candidates:
            self._idle_since = now
        in_time = now - self._idle_since < max(MIN_BUILD_WAIT, self.planner.gate_seconds)
        return coming if in_time and not self._blocks.first else 0

    def _single_out(self, link: Link, chain: Sequence[Candidate]) -> None:
        candidate = next(each for each in chain if each.commit == link.candidate)
        work, verdict = candidate.work, link.verdict
        if candidate.refusal:
            self._reject(work.id, candidate.refusal)
        elif verdict:
            self._failures[work.id] = verdict
            text = f"Set aside until a rerun, since {verdict.failed} {verdict.ending}."
            self._core.record("suspected", text, work.task.name, submission=work.id)

    def _tidy(self, walk: Walk, landing: int) -> None:
        if walk.missing or (walk.stalled and STALL not in self._blocks):
            self._building.ring()
        self._blocks.set(STALL, walk.stalled)
        self._blocks.set(RED, self.red_cause if self.planner.lineup else None)
        if not (landing or self._pushing):
            self._blocks.set(PUSH, None)
        if not self._jobs:
            self._blocks.set(JOB, None)
        if not (self._chain.building or self._pushing):
            parents = {self._tip.commit, *(candidate.commit for candidate in walk.candidates)}
            self._chain.keep_only(parents, self._works)
            self._allocator.keep_offers(candidate.landing for candidate in walk.candidates)

    def _cancel_unwanted(self) -> None:
        for job in self._jobs.keys() - self.planner.running.keys():
            self._jobs.pop(job).cancel()

    def _forget_failures(self) -> None:
        """Red verdicts from a time when the target was red say nothing about the submissions."""
        self._chain.forget(
            lambda b: isinstance(b, Candidate) and bool(b.verdict and b.verdict.failed)
        )

    async def _build(self) -> None:
        """Extend the chain, and now and then try again whatever could not be built."""
        backoff, retry_at = Backoff(), math.inf
        while True:
            with anyio.CancelScope(deadline=retry_at):
                await self._building.wait()
            if anyio.current_time() >= retry_at:
                self._chain.forget(lambda built: isinstance(built, Error))
                retry_at = math.inf
            while True:
                self._sync()
                walk = self._chain.walk(self._tip, self.planner.lineup, self._works)
                self.wake()
                if not walk.missing:
                    break
                await self._chain.build(self._tip, *walk.missing)
            if not walk.stalled:
                backoff.reset()
            elif retry_at == math.inf:
                retry_at = anyio.current_time() + backoff.next()

    async def _run_job(
        self, job: Job, scope: anyio.CancelScope, tip: Base, chain: Sequence[Candidate]
    ) -> None:
        backoff = Backoff()
        with scope:
            while True:
                try:
                    subject, verdict = await self._gate(job, tip, chain)
                    break
                except Error as error:
                    self._blocks.set(JOB, error)
                    await anyio.sleep(backoff.next())
            self._blocks.set(JOB, None)
            self._sync()
            if not scope.cancel_called:
                del self._jobs[job]
                self._conclude(job, subject, verdict)
                self._cancel_unwanted()
        self.wake()

    async def _gate(
        self, job: Job, tip: Base, chain: Sequence[Candidate]
    ) -> tuple[Built | None, Verdict]:
        if job.purpose is Purpose.CONTROL:
            checker = self._builder if self._builder.checks(job.name) else self._gates
            return None, await checker.control(tip.commit, job.name, bool(self.planner.red_gate))
        if job.purpose is Purpose.PREFIX:
            chain = chain[: [candidate.commit for candidate in chain].index(job.name) + 1]
        else:
            if job.purpose is Purpose.RERUN:
                self._chain.forget(lambda b: isinstance(b, Candidate) and b.broken)
            built = await self._chain.build(tip, tip, self._works[job.submission])
            if not isinstance(built, Candidate):
                return built, Verdict("build")
            if built.verdict and (built.broken or job.purpose is Purpose.TRIAL):
                return built, built.verdict
            chain = [built]
        last, tasks = chain[-1], [candidate.work.task.name for candidate in chain]
        due = frozenset().union(*(candidate.gates for candidate in chain))
        return last, await self._gates.run(last.subject, due, job.purpose, tasks)

    def _conclude(self, job: Job, subject: Built | None, verdict: Verdict) -> None:
        id = job.submission
        if isinstance(subject, Candidate):
            subject.verdict = verdict
        if subject and job.purpose is Purpose.CHECK:
            self._checked[id] = subject
            self._answers[id].ring()
        elif isinstance(subject, Refusal):
            self._reject(id, subject)
            return
        elif isinstance(subject, Error) and job.purpose is Purpose.RERUN:
            self.planner.send_back(id)  # In the chain it waits without holding a slot.
            return
        match self.planner.finished(job, verdict):
            case Ruling.GUILTY:
                task = self._works[id].task
                ahead = self._submissions.landed_since(task.started, besides=task)
                failure = verdict if verdict.failed else self._failures[id]
                self._reject(id, messages.gate_failed(failure, list(ahead)))
            case Ruling.FLAKE:
                self._submissions.note_flake(id, self._failures[id].failed or "")
            case Ruling.TARGET_RED:
                self._red_cause = messages.target_red(self._config.target, verdict)
                self._red.ring()
            case Ruling.TARGET_GREEN:
                self._forget_failures()

    async def _watch_red_target(self) -> None:
        """Look for a fix from outside, and gate the target again in case the machine has healed."""
        while True:
            await self._red.wait()
            backoff, due = Backoff(first=1), 0.0
            while self.planner.red_gate:
                if time.monotonic() >= due:
                    if due:
                        self.planner.recheck_target()
                    # However slow the gate, spend little of the night on a target known to be red.
                    longest = max(MAX_BACKOFF_SECONDS, 5 * self.planner.gate_seconds)
                    due = time.monotonic() + backoff.next(longest)
                    self.wake()
                await anyio.sleep(min(MAX_BACKOFF_SECONDS, max(0, due - time.monotonic())))
                if self.planner.lineup:
                    self._publisher.ask()

    async def _land(self, candidates: Sequence[Candidate]) -> None:
        try:
            if await self._pass_still_holds(candidates):
                await self._lander.land(candidates, lambda: self._still_valid(candidates))
        finally:
            self._pushing = False
            self.wake()

    async def _pass_still_holds(self, candidates: Sequence[Candidate]) -> bool:
        """Say whether all that the gates could see outside the tree is as it was.

        A copied file may change all the time, so each submission is gated again only once.
        """
        now, last = await self._gates.refresh_surroundings(), candidates[-1]
        passed_in = last.verdict.surroundings if last.verdict else None
        if passed_in in (None, now) or last.work.id in self._gated_again:
            return True
        self._gated_again.update(candidate.work.id for candidate in candidates)
        for candidate in self._walk.candidates:
            if candidate.verdict and candidate.verdict.surroundings not in (None, now):
                candidate.verdict = None
        return False

    def _still_valid(self, candidates: Sequence[Candidate]) -> bool:
        """Asked at the last moment: nothing was cancelled, and no number reserved meanwhile."""
        self._sync()
        holders = (self._allocator.holder(n) for each in candidates for n in each.unreserved)
        if any(holder and holder.state == "reserved" for holder in holders):
            self._chain.forget(lambda _: True)
            return False
        queued = all(candidate.work.id in self._works for candidate in candidates)
        return (
            queued
            and self._config is self._core.config
            and not self._core.store.fact(PAUSED, False)
        )


def _link(candidate: Candidate) -> Link:
    return Link(
        candidate.work.id, candidate.commit, candidate.verdict, candidate.refusal is not None
    )
