"""The steps that run on the forge, after the local gates: the CI gate, and a request's checks."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from coordinatord.config import Config
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing.forge import Forge
from coordinatord.landing.forge.checks import EndedChecks
from coordinatord.landing.forge.remote import Remote
from coordinatord.landing.forge.scratch import ScratchBranches
from coordinatord.landing.gates.ci import CiGate
from coordinatord.landing.gates.ci_runs import BranchRuns, RequestRuns
from coordinatord.landing.gates.history import RunHistory
from coordinatord.landing.gates.steps import Subject, step_of
from coordinatord.landing.state import QueueState
from coordinatord.landing.verdicts import Purpose, Step, StepKind, Verdict
from coordinatord.store.database import Store

# A request's checks are the last step of landing. They are due earlier only once they have failed.
REQUEST_CHECKS = Step(StepKind.REQUEST_CHECKS, "checks of the pull request")
REQUEST_TIMEOUT_SECONDS = 6 * 3600.0


class ForgeSteps:
    """Owns the gates on the forge. Most repositories have none."""

    def __init__(
        self,
        config: Config,
        room: CleanRoom,
        store: Store,
        history: RunHistory,
        state: QueueState,
        forge: Forge,
        remote: Remote,
        branches: ScratchBranches,
    ) -> None:
        self._store, self._branches, self._slots = store, branches, config.runs_at_once
        self._gates: dict[Step, CiGate] = {}

        def add(step: Step, timeout: float, runs: BranchRuns) -> None:
            numbers = [config.queue.slots + number for number in range(self._slots)]
            self._gates[step] = CiGate(step, timeout, numbers, runs, history, state)

        means = room, store.facts, forge, remote, branches, config.target.remote
        self._request_runs = RequestRuns(*means)
        if gate := config.ci_gate:
            add(step_of(gate), gate.timeout, BranchRuns(*means, gate.require))
        if config.target.route == "pull-request":
            add(REQUEST_CHECKS, REQUEST_TIMEOUT_SECONDS, self._request_runs)

    @property
    def steps(self) -> Collection[Step]:
        return self._gates.keys()

    def _outstanding(self, subject: Subject, failed: Collection[str]) -> list[CiGate]:
        return [
            gate
            for step, gate in self._gates.items()
            if (step in subject.due or step.name in failed) and not gate.has_passed(subject)
        ]

    def has_passed(self, subject: Subject, failed: Collection[str]) -> bool:
        """`failed` are the names of the gates that have failed on the same files."""
        return not self._outstanding(subject, failed)

    async def run(
        self, subject: Subject, failed: Collection[str], purpose: Purpose, local: Verdict
    ) -> Verdict:
        """Go on from a pass of the local gates."""
        verdict = local
        for gate in self._outstanding(subject, failed):
            latest = await gate.run(subject, purpose)
            verdict = replace(
                latest,
                ran=verdict.ran | latest.ran,
                seconds=verdict.seconds + latest.seconds,
                surroundings=local.surroundings,
            )
            if verdict.failed:
                break
            subject = subject._replace(commit=latest.commit or subject.commit)
        return verdict

    async def control(self, target: Subject, step: Step, was_red: bool) -> Verdict:
        """One failure may be a flake, so only a second one makes the target red."""
        verdict = await self._gates[step].run(target, Purpose.CONTROL)
        if verdict.failed and not was_red:
            return await self._gates[step].run(target, Purpose.CONTROL)
        return verdict

    def note_request_checks(self, subject: Subject, ended: EndedChecks) -> Verdict:
        self._request_runs.note_failed_request(ended)
        return self._gates[REQUEST_CHECKS].note_ending(subject, ended)

    def is_left_running(self, commit: str) -> bool:
        return bool(self._gates) and self._branches.is_inherited(commit)

    def earlier_commits(self) -> Sequence[str]:
        """Return the commits on which CI has lately passed or is still running, oldest first."""
        return [
            run.commit
            for step in self._gates
            for run in self._store.runs.latest_of_gate(step.name, 4 * self._slots)
            if run.tasks and (run.result == "passed" or self.is_left_running(run.commit))
        ]
