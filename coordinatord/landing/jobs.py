"""Carries out one job of the planner's: a gate run, a probe, or a control on the target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from coordinatord.landing.candidates.builder import CandidateBuilder
from coordinatord.landing.candidates.candidate import Base, Candidate
from coordinatord.landing.candidates.chain import Built, Chain
from coordinatord.landing.change import Work
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.passes import Passes
from coordinatord.landing.planner import Planner
from coordinatord.landing.planner.terms import Job
from coordinatord.landing.verdicts import Purpose, Step, StepKind, Verdict


@dataclass
class JobRunner:
    """Finds or builds what a job runs on, and runs it. The engine acts on the verdict."""

    planner: Planner
    builder: CandidateBuilder
    chain: Chain
    gates: Gates
    passes: Passes
    works: Mapping[int, Work]

    async def run(
        self, job: Job, base: Base, candidates: Sequence[Candidate]
    ) -> tuple[Sequence[Built], Verdict]:
        """Return what the job was run on, and its verdict."""
        if job.purpose is Purpose.CONTROL:
            return (), await self.control(job, base.commit)
        if job.candidate:
            prefix = candidates[: [each.commit for each in candidates].index(job.candidate) + 1]
        else:
            if job.purpose is Purpose.RERUN:
                self.forget_failed_builds()
            alone = await self.chain.build(base, base, self.works[job.submission])
            if not isinstance(alone, Candidate):
                return [alone], Verdict(Step(StepKind.GENERATOR, "merge"))
            if alone.failure:
                return [alone], alone.failure
            prefix = [alone]
        subject = self.passes.subject(prefix)
        if job.step:
            verdict = await self.gates.probe(subject, job.step, job.tests, job.purpose)
        else:
            verdict = await self.gates.run(subject, job.purpose, self.planner.limits(job))
        if not verdict.failed and verdict.commit and verdict.commit != prefix[-1].commit:
            await self._adopt_copy(verdict.commit, prefix[-1], base)
        return prefix, verdict

    async def control(self, job: Job, tip: str) -> Verdict:
        assert job.step
        if job.tests:
            subject = await self.gates.target_subject(tip)
            return await self.gates.probe(subject, job.step, job.tests, job.purpose)
        is_part_of_building = job.step.kind in (StepKind.GENERATOR, StepKind.HOOK)
        runner = self.builder if is_part_of_building else self.gates
        return await runner.control(tip, job.step, was_red=bool(self.planner.red_step))

    def forget_failed_builds(self) -> None:
        self.chain.forget(lambda built: isinstance(built, Candidate) and bool(built.failure))

    async def _adopt_copy(self, copy: str, original: Candidate, base: Base) -> None:
        """CI passed a copy of a candidate, so have that copy land, since it has the checks."""
        await self.builder.twins.add([copy], base.commit)
        self.chain.forget(
            lambda built: isinstance(built, Candidate) and built.commit == original.commit
        )
