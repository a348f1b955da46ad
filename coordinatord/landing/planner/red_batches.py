"""Keeps the batches that have failed, until the evidence points to a submission in each."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from coordinatord.landing.planner.evidence import MAX_PROBED_TESTS, RedBatch, Suspect
from coordinatord.landing.planner.odds import Odds
from coordinatord.landing.verdicts import Failing, Verdict


class RedBatches(list[RedBatch]):
    """Owns the red batches that are being searched, newest first."""

    def __init__(self, odds: Odds) -> None:
        self._odds = odds
        self.unreproduced: RedBatch | None = None
        """A batch whose failure no probe reproduced. It is being gated whole again."""

    def holding(self, submission: int) -> RedBatch | None:
        return next((batch for batch in self if submission in batch.members), None)

    def forget(self, submission: int) -> None:
        """The fault may leave with it, so nothing is known against the rest of its batch."""
        self[:] = [batch for batch in self if submission not in batch.members]

    def note_landed(self, submissions: Collection[int]) -> None:
        for batch in self:
            batch.members = [member for member in batch.members if member not in submissions]

    def note_probe(self, verdict: Verdict, members: Sequence[int], named: Sequence[int]) -> None:
        for batch in self:
            if batch.tests and members[-1] in batch.members:
                batch.note_probe(verdict, members, named)

    def note_red_run(
        self, verdict: Verdict, members: list[int], named: Sequence[int], tests: Sequence[str]
    ) -> None:
        """`tests` are those of the failed tests that are worth a probe."""
        # A shorter run that ended at the same moment has already said more.
        if any(set(old.members) < set(members) for old in self):
            return
        overlapping = [old for old in self if not set(old.members).isdisjoint(members)]
        # Once probes have failed to explain a batch, its search stays with whole runs.
        if not all(old.tests for old in overlapping):
            tests = ()
        batch = RedBatch(verdict, members, list(named), tuple(tests[:MAX_PROBED_TESTS]))
        batch.everyone = tuple(members)
        # A batch that was split from one that has given way must not give way again.
        batch.has_given_way = any(old.has_given_way for old in overlapping)
        self[:] = [batch, *(old for old in self if old not in overlapping)]

    def narrow_down(self, green: Collection[int]) -> tuple[RedBatch, dict[int, Suspect]] | None:
        """Drop the batches with nothing left to search. Return the first that has suspects."""
        for batch in list(self):
            left = [member for member in batch.members if member not in green]
            if not (self._odds.do_probes_pay or batch.is_follow_up):
                batch.tests = ()
            if not left or (batch.tests and not batch.in_doubt):
                self.remove(batch)
                if left and not batch.is_follow_up:
                    self.unreproduced = batch
                continue
            find_suspects = self._suspects_by_probes if batch.tests else self._suspects_by_runs
            if suspects := find_suspects(batch, left):
                return batch, suspects
        return None

    def _suspects_by_probes(self, batch: RedBatch, left: Sequence[int]) -> dict[int, Suspect]:
        is_alone = len(left) == 1 and not batch.is_follow_up
        is_certain = is_alone or (len(batch.in_doubt) == 1 and batch.is_reproduced)
        guess = batch.sole_involved if self._odds.is_guessing_cheaper else None
        if not (culprit := left[-1] if is_certain else guess):
            return {}
        suspect = Suspect(
            batch.failure,
            _ahead_of(culprit, batch),
            batch.tests,
            was_guessed=not is_certain,
            was_reproduced=batch.is_reproduced,
        )
        return {culprit: suspect}

    def _suspects_by_runs(self, batch: RedBatch, left: Sequence[int]) -> dict[int, Suspect]:
        named = [member for member in batch.named if member in left]
        hinted = named if self._odds.trusts_hints else []
        return {
            culprit: Suspect(
                batch.failure,
                _ahead_of(culprit, batch),
                was_named=culprit in named,
                was_guessed=len(left) > 1,
                was_searched_for=not (culprit in named or batch.failure.how is Failing.SILENCED),
            )
            for culprit in (left if len(left) == 1 else hinted)
        }


def _ahead_of(member: int, batch: RedBatch) -> set[int]:
    return set(batch.members[: batch.members.index(member)])
