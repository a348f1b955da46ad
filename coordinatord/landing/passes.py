"""What each candidate of the chain has to pass, and whether it has."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from agents_shim.text import some
from coordinatord.landing.candidates.candidate import Candidate
from coordinatord.landing.gates.runner import Gates
from coordinatord.landing.gates.steps import Subject
from coordinatord.landing.rulings import Rulings
from coordinatord.landing.verdicts import Step, StepKind, Verdict
from coordinatord.store.outcomes import Reason
from coordinatord.store.records import Landing

# A copied file may change all the time, so a submission is gated again for that only this often.
MAX_REGATINGS = 2


class Passes:
    """Owns the passes of candidates. A prefix of the chain stands for its last candidate."""

    def __init__(self, gates: Gates, rulings: Rulings) -> None:
        self._gates, self._rulings = gates, rulings
        # By candidate commit: its pass, or None if the remembered ones were searched in vain.
        self._by_commit: dict[str, Verdict | None] = {}
        # By submission: the gates that failed with it, which it may not skip afterwards.
        self._failed_steps: defaultdict[int, set[Step]] = defaultdict(set)
        self._regatings: Counter[int] = Counter()

    def subject(self, prefix: Sequence[Candidate]) -> Subject:
        last, submissions = prefix[-1], [each.work.submission for each in prefix]
        waived = (
            each.silenced_tests for each in submissions if Reason.SILENCES_TESTS in each.approved
        )
        failed_steps = (self._failed_steps.get(each.id, ()) for each in submissions)
        return Subject(
            last.commit,
            last.tree,
            last.as_base.fingerprint,
            due=frozenset().union(*(each.due for each in prefix), *failed_steps),
            tasks=[each.work.task for each in prefix],
            changed=frozenset().union(*(each.change.changes for each in prefix)),
            may_silence=frozenset().union(*waived),
            is_private=last.is_private,
        )

    def is_green(self, prefix: Sequence[Candidate]) -> bool:
        commit = prefix[-1].commit
        # A check may have passed the front candidate since it was first looked up.
        if commit not in self._by_commit or (len(prefix) == 1 and not self._by_commit[commit]):
            self._by_commit[commit] = self._gates.remembered_pass(self.subject(prefix))
        return bool(self._by_commit[commit])

    def note_pass(self, candidate: Candidate, verdict: Verdict) -> None:
        self._by_commit[verdict.commit or candidate.commit] = verdict

    def note_failure(self, prefix: Sequence[Candidate], step: Step) -> None:
        if step.kind in (StepKind.GATE, StepKind.REQUEST_CHECKS):
            for each in prefix:
                self._failed_steps[each.work.id].add(step)

    def forget_submission(self, id: int) -> None:
        self._failed_steps.pop(id, None)
        self._regatings.pop(id, None)

    def keep_only(self, commits: Collection[str]) -> None:
        self._by_commit = {key: each for key, each in self._by_commit.items() if key in commits}

    async def still_holds(self, prefix: Sequence[Candidate]) -> bool:
        """Say whether all that the gates could see outside the tree is as it was."""
        now, last = await self._gates.refresh_surroundings(), prefix[-1]
        if not (verdict := self._by_commit.get(last.commit)):
            return False
        if verdict.surroundings in (None, now):
            return True
        if self._regatings[last.work.id] >= MAX_REGATINGS:
            self._rulings.warn_of_unsteady_surroundings(last.work)
            return True
        # Only a real run counts, not a remembered pass that had become stale.
        self._regatings.update(each.work.id for each in prefix if verdict.ran)
        self.keep_only(
            [c for c, each in self._by_commit.items() if each and each.surroundings == now]
        )
        return False

    def landings(self, prefix: Sequence[Candidate]) -> list[Landing]:
        """Return what a green prefix lands as, with a note on the tests that each part deletes."""
        deleted, landings = self._gates.baselines.deleted_tests(prefix[-1].tree), []
        for candidate in prefix:
            tests = [test for path in candidate.change.changes for test in deleted.get(path, ())]
            notes = [f"It deletes the tests {some(tests, 10)}."] if tests else []
            landings.append(replace(candidate.landing, notes=[*candidate.landing.notes, *notes]))
        return landings
