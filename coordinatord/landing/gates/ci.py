"""A gate whose verdict comes from the forge's checks.

Only a check that passed or failed is a verdict. After any other ending the queue is blocked, and
the run is started again on a new commit, since checks stay on the commit that they ran on.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import anyio

from agents_shim.protocol import Error
from coordinatord.landing.change import read_commits
from coordinatord.landing.forge import troubles
from coordinatord.landing.forge.base import ForgeError, Head
from coordinatord.landing.forge.checks import ChecksReport, CheckState, EndedChecks
from coordinatord.landing.forge.pace import Pace
from coordinatord.landing.gates.ci_runs import BranchRuns, PushRefused
from coordinatord.landing.gates.command import overdue_after
from coordinatord.landing.gates.history import RunHistory
from coordinatord.landing.gates.steps import Subject, target_subject
from coordinatord.landing.state import Part, QueueState
from coordinatord.landing.verdicts import Failing, Purpose, Step, Verdict
from coordinatord.system.waiting import Backoff

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 600.0
# A CI that has never passed has no usual length, and counts as stalled after this long.
FIRST_RUN_SECONDS = 900.0


@dataclass
class CiGate:
    """Owns the runs of one gate on the forge, and what keeps each of them from a verdict."""

    step: Step
    timeout: float
    slot_numbers: list[int]
    runs: BranchRuns
    history: RunHistory
    state: QueueState

    def __post_init__(self) -> None:
        self._vacancies = anyio.Semaphore(len(self.slot_numbers))
        self._first_slot = self.slot_numbers[0]
        self._troubles: dict[str, Error] = {}
        self._verdict_count, self._trying_target = 0, anyio.Lock()
        # By tree: why CI gave no verdict on it while it worked for others, and when to try again.
        self._unanswered: dict[str, Error] = {}
        self._backoffs = defaultdict[str, Backoff](lambda: Backoff(troubles.START_SECONDS))

    def has_passed(self, subject: Subject) -> bool:
        runs = self.history.on_tree(subject.tree)
        results = [
            (r.result, r.digest)
            for r in runs
            if (r.gate, r.commit) == (self.step.name, subject.commit)
        ]
        return results[-1:] == [("passed", self.runs.rules)]

    def note_ending(self, subject: Subject, ended: EndedChecks) -> Verdict:
        """Store the result of a run that this gate did not start."""
        with self.history.running(self.step.name, subject, Purpose.PREFIX, self._first_slot) as run:
            if ended.report.state is CheckState.FAILED:
                run.verdict = self._failure(ended.report, ended.output)
            else:
                run.verdict = self._no_verdict(troubles.broken(ended.report, "it", ended.output))
            run.write_log(ended.output)
            return run.verdict

    async def run(self, subject: Subject, purpose: Purpose) -> Verdict:
        with self._clearing_trouble(subject.fingerprint):
            if trouble := self._unanswered.pop(subject.tree, None):
                self._set_trouble(subject.fingerprint, trouble)
                await anyio.sleep(self._backoffs[subject.tree].next(LONGEST_RETRY_SECONDS))
            async with self._vacancies:
                slot = self.slot_numbers.pop(0)
                try:
                    if purpose is Purpose.CONTROL:
                        return await self._run_until_verdict(subject, slot)
                    return await self._try_to_judge(subject, purpose, slot)
                finally:
                    self.slot_numbers.insert(0, slot)

    async def _run_until_verdict(self, target: Subject, slot: int) -> Verdict:
        """Run CI on the target until it gives a verdict."""
        backoff = Backoff(FIRST_RETRY_SECONDS)
        while isinstance(ending := await self._attempt(target, Purpose.CONTROL, slot), Error):
            await anyio.sleep(backoff.next(LONGEST_RETRY_SECONDS))
        return ending

    async def _try_to_judge(self, subject: Subject, purpose: Purpose, slot: int) -> Verdict:
        """Tell a CI that is down, which is waited for, from a commit that CI cannot finish."""
        for _ in range(2):
            if not isinstance(ending := await self._attempt(subject, purpose, slot), Error):
                return ending
        await self._wait_until_ci_works(slot)
        if not isinstance(ending := await self._attempt(subject, purpose, slot), Error):
            return ending
        if isinstance(ending, PushRefused):
            how = "could not start, since its push was refused"
            return Verdict(self.step, ending=how, output=ending.message.partition("\n")[2])
        self._unanswered[subject.tree] = ending
        return self._no_verdict(ending)

    def _failure(self, report: ChecksReport, output: str) -> Verdict:
        ending = f"failed in {report.names}" if report.checks else "failed"
        return Verdict(self.step, ending=ending, output=output)

    def _no_verdict(self, trouble: Error) -> Verdict:
        return Verdict(self.step, Failing.UNANSWERED, "gave no verdict", trouble.message)

    async def _wait_until_ci_works(self, slot: int) -> None:
        count = self._verdict_count
        async with self._trying_target:
            if self._verdict_count == count:
                target = await target_subject(self.runs.room.git, self.runs.room.tip.commit)
                with self._clearing_trouble(target.fingerprint):
                    await self._run_until_verdict(target, slot)

    async def _attempt(self, subject: Subject, purpose: Purpose, slot: int) -> Verdict | Error:
        subject = subject._replace(commit=await self._unchecked_commit(subject, purpose))
        with self.history.running(self.step.name, subject, purpose, slot, self.runs.rules) as run:
            try:
                async with self.runs.started(subject) as head:
                    with self._clearing_trouble(head.branch):
                        run.verdict = await self._follow(head, subject)
            except Error as trouble:
                self._set_trouble(subject.fingerprint, trouble)
                run.verdict = self._no_verdict(trouble)
                run.write_log(trouble.message)
                return trouble
            run.write_log(run.verdict.output)
            self._verdict_count += 1
            return run.verdict

    async def _unchecked_commit(self, subject: Subject, purpose: Purpose) -> str:
        """Return the subject's commit, or an equal one if CI has already run on that."""
        runs, commit = self.runs, subject.commit
        used = {
            run.commit for run in self.history.on_tree(subject.tree) if run.gate == self.step.name
        }
        if purpose is Purpose.CONTROL:
            parents = [commit]
        elif commit not in used or runs.branches.is_inherited(commit):
            return commit
        else:
            parents = (await read_commits(runs.room.git, "-1", commit))[0].parents
        for seconds in itertools.count(int(time.time())):
            date = f"@{seconds} {time.strftime('%z')}"
            if (copy := await runs.remote.commit_like(commit, commit, parents, date)) not in used:
                break
        return copy

    async def _follow(self, head: Head, subject: Subject) -> Verdict:
        """Poll until the checks have ended. Raise if they give no verdict."""
        usual = self.history.usual_seconds(self.step.name)
        pace, report, failures = Pace(usual), ChecksReport(CheckState.MISSING), 0
        patience = overdue_after(usual, troubles.START_SECONDS) if usual else FIRST_RUN_SECONDS
        while True:
            await anyio.sleep(pace.pause)
            try:
                report, failures = await self.runs.report(head, pace.elapsed), 0
            except ForgeError as error:
                failures += 1
                # One failed call is no reason to wake the operator, or to give up the run.
                self._set_trouble(head.branch, error if failures > 1 else None)
                continue
            if report.state in (CheckState.PASSED, CheckState.FAILED, CheckState.BROKEN):
                verdict = await self._verdict(head, report, pace.elapsed)
                self.runs.note_verdict(head, subject, report)
                return verdict
            trouble = self.runs.trouble_before_start(head, report, pace.elapsed, bool(usual))
            if not trouble and pace.elapsed > min(patience, self.timeout):
                trouble = troubles.stalled(report, head.branch, pace.elapsed)
            if trouble and pace.elapsed > self.timeout:
                raise trouble
            self._set_trouble(head.branch, trouble)

    async def _verdict(self, head: Head, report: ChecksReport, seconds: float) -> Verdict:
        step = self.step
        if report.state is CheckState.PASSED:
            self.history.note_pass(step.name, seconds)
            verdict = Verdict(ran=frozenset([step]))
        else:
            output = await self.runs.forge.explain(report, head.commit)
            if report.state is CheckState.BROKEN:
                raise troubles.broken(report, head.branch, output)
            verdict = self._failure(report, output)
        return replace(verdict, seconds=seconds, commit=head.commit)

    @contextmanager
    def _clearing_trouble(self, key: str) -> Iterator[None]:
        try:
            yield
        finally:
            self._set_trouble(key, None)

    def _set_trouble(self, key: str, trouble: Error | None) -> None:
        if trouble:
            self._troubles[key] = trouble
        elif not self._troubles.pop(key, None):
            return
        self.state.block(Part.CI, next(iter(self._troubles.values()), None))
