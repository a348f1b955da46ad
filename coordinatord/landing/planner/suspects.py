"""Decides whether a suspect is to blame.

Blame needs three facts, in this order: the step was red with the submission; it then passed without
it, on what is now the target; and it was red again with the submission alone. The middle fact tells
a bad branch from a red target or a broken machine. Probes can supply any of the three.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from coordinatord.landing.planner.evidence import Suspect
from coordinatord.landing.planner.odds import Odds
from coordinatord.landing.planner.terms import Conclusion, Job, Ruling
from coordinatord.landing.verdicts import Failing, Purpose, StepKind, Verdict

# Side work gives way to the queue for this many gate runs, and then goes first.
PATIENCE = 12
# A run that hangs holds its slot until the timeout, so it gives way for longer.
HANGING_PATIENCE = 4 * PATIENCE
# This many suspects, with no green run since, suggest that the target is at fault.
SUSPICIOUS = 3
# A submission that has been red and then green this often is not tried again.
MAX_FLAKES = 3
# A submission on which a working CI has given no verdict this often is left to the operator.
MAX_UNANSWERED = 4
_HANGS = (Failing.TIMED_OUT, Failing.OVERDUE, Failing.UNANSWERED)


class Suspects(dict[int, Suspect]):
    """Owns the submissions that are set aside, by id, until each is blamed or cleared."""

    def __init__(self, odds: Odds) -> None:
        self._odds = odds
        self._flakes: Counter[int] = Counter()
        self.misleading_tests: set[str] = set()
        """Tests that fail in a probe even on the target."""

    def forget(self, submission: int) -> None:
        self.pop(submission, None)
        self._flakes.pop(submission, None)

    def jobs(self, in_chain: Collection[int], coming: int) -> list[tuple[Job, bool]]:
        """Return each suspect's next job, and whether that goes before the queue's own runs."""
        unexplained = [s for s in self.values() if not (s.is_target_cleared or s.green_without)]
        jobs = []
        for submission, suspect in sorted(self.items(), key=lambda item: -item[1].waited):
            if not (job := suspect.next_job(submission, not suspect.ahead.isdisjoint(in_chain))):
                continue
            patience = HANGING_PATIENCE if self.may_hang(job) else PATIENCE
            doubts_target = job.purpose is Purpose.CONTROL and len(unexplained) >= SUSPICIOUS
            is_due = suspect.waited >= patience or (
                bool(job.tests) and self._probe_goes_first(suspect, len(in_chain) + coming)
            )
            jobs.append((job, doubts_target or is_due))
        return jobs

    def _probe_goes_first(self, suspect: Suspect, waiting: int) -> bool:
        """Probes give way once, if they would cost all who wait more than a run costs one."""
        # With nobody ahead, no probe has been green yet, so the target itself may be at fault.
        may_be_the_target = not (suspect.ahead or suspect.is_target_cleared)
        return may_be_the_target or suspect.has_seen_green or self._odds.is_blame_cheap(waiting)

    def may_hang(self, job: Job) -> bool:
        return job.purpose is Purpose.RERUN and self[job.submission].failure.how in _HANGS

    def note_target_moved(self) -> None:
        self.misleading_tests.clear()
        for suspect in self.values():
            suspect.works_on_target.clear()
            suspect.tests_pass_on_target = False

    def note_landed(self, candidate: str) -> None:
        for suspect in self.values():
            suspect.works_on_target |= suspect.green_without.pop(candidate, frozenset())

    def note_probed_target(self, job: Job, verdict: Verdict, witnesses: Sequence[Suspect]) -> None:
        """A probe can show that the target is green. Only a whole run can show that it is red."""
        self.misleading_tests.update(verdict.tests)
        for suspect in witnesses:
            if suspect.tests == job.tests:
                # A test that the suspect itself added does not run there, and so shows nothing.
                suspect.tests_pass_on_target = job.step in verdict.ran
                suspect.are_tests_new = not (suspect.tests_pass_on_target or verdict.failed)
                if verdict.failed:
                    suspect.use_whole_runs()

    def judge_rerun(self, job: Job, verdict: Verdict, had_others_ahead: bool) -> Conclusion | None:
        submission, suspect = job.submission, self[job.submission]
        if verdict.how is Failing.UNANSWERED:
            suspect.waited, suspect.unanswered = 0, suspect.unanswered + 1
            has_tries_left = suspect.unanswered < MAX_UNANSWERED
            return None if has_tries_left else Conclusion(Ruling.GUILTY, submission, verdict)
        if verdict.failed:
            return self._judge_failure(submission, verdict)
        if had_others_ahead and not suspect.failures:
            suspect.passed_alone = True
            return None
        if job.tests:
            suspect.use_whole_runs()
            return None
        del self[submission]
        if suspect.was_guessed and not suspect.failures:
            self._odds.note_hint(was_right=False)
            return Conclusion(Ruling.CLEARED, submission, suspect.failure)
        # The hook runs only on some candidates, so it may have met the fault of one that was ahead.
        step = suspect.failure.failed
        if step and step.kind is StepKind.HOOK and suspect.ahead and not suspect.failures:
            return Conclusion(Ruling.CLEARED, submission, suspect.failure)
        if (
            suspect.failure.how is not Failing.FAILED
            and suspect.failure.how is not Failing.TIMED_OUT
        ):
            return Conclusion(Ruling.CLEARED, submission, suspect.failure)
        self._odds.note_flake(suspect.failure.tests)
        self._flakes[submission] += 1
        ruling = Ruling.GUILTY if self._flakes[submission] > MAX_FLAKES else Ruling.FLAKE
        return Conclusion(ruling, submission, suspect.failure)

    def _judge_failure(self, submission: int, verdict: Verdict) -> Conclusion | None:
        suspect, first = self[submission], self[submission].failure
        has_other_tests = (
            first.tests and verdict.tests and first.tests.keys().isdisjoint(verdict.tests)
        )
        suspect.failure = verdict
        if (
            verdict.failed != first.failed or has_other_tests
        ) and suspect.other_failures < MAX_FLAKES:
            # This is a new accusation, which needs all three facts of its own.
            suspect.other_failures += 1
            suspect.works_on_target.clear()
            suspect.green_without.clear()
            suspect.use_whole_runs()
            return Conclusion(Ruling.SUSPECTED, submission, verdict)
        suspect.failures += 1
        # The run that a wrong hint came from may have failed for another's fault.
        is_consistent = suspect.was_named or suspect.was_reproduced
        is_first_evidence = suspect.was_guessed and not is_consistent
        if suspect.failures < self._odds.reruns_needed(verdict, is_consistent) + is_first_evidence:
            return None
        if suspect.was_named or (suspect.was_guessed and is_consistent):
            self._odds.note_hint(was_right=True)
        self._odds.note_outcome(was_silent_fault=suspect.was_searched_for)
        return Conclusion(Ruling.GUILTY, submission, verdict)
