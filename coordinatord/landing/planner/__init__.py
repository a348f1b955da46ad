"""Decides what to gate, what to push and whom to blame. It does no I/O and reads no clock.

A submission is blamed only on three facts, in this order: it was red on predecessors that
are green; the failing gate then passed without it, on what is now the target; and it was red again
alone on the target. The middle fact tells a bad branch from a red target or a broken machine.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from coordinatord.landing.planner.postponed import Postponed
from coordinatord.landing.planner.terms import Decision, Job, Link, Purpose, Ruling, Verdict

# Side work gives way to the queue for this many gate runs, and then goes first.
PATIENCE = 12
# This many suspects with no green run since suggest that the target is at fault.
SUSPICIOUS = 3
MAX_FLAKES = 3
# The failure rate starts at one in ten, and follows the last hundred outcomes.
PRIOR_FAILURES, PRIOR_OUTCOMES, MEMORY = 2, 20, 100
# Even odds would tell most. Better odds land work sooner, and gave shorter waits in simulation.
GREEN_CHANCE = 0.65


@dataclass(eq=False)
class _Suspect:
    gate: str
    waited: int = 0
    cleared: set[str] = field(default_factory=set)
    """Gates known to work on the target since it failed."""
    proofs: dict[str, frozenset[str]] = field(default_factory=dict)
    """Gates that passed since then on each candidate; they count once it lands."""


class Planner:
    def __init__(self, slots: int, gate_seconds: float = 60.0, push_seconds: float = 0.1) -> None:
        self.slots, self.gate_seconds, self.push_seconds = slots, gate_seconds, push_seconds
        self.lineup: list[int] = []
        self.suspects: dict[int, _Suspect] = {}
        self.red_gate: str | None = None
        # Each running job, with the suspects that were known when it started.
        self.running: dict[Job, list[_Suspect]] = {}
        self._checks: dict[int, int] = {}
        self._postponed = Postponed()
        self._tried: set[int] = set()
        self._recheck = False
        self._flakes: dict[int, int] = {}
        self._failures: deque[bool] = deque(maxlen=MEMORY)
        self._timed = False

    def add(self, submission: int) -> None:
        self.lineup.append(submission)

    def add_check(self, check: int) -> None:
        self._checks[check] = 0

    def remove(self, submission: int) -> None:
        if submission in self.lineup:
            self.lineup.remove(submission)
        for each in (self.suspects, self._checks, self._flakes):
            each.pop(submission, None)
        self._postponed.left(submission)
        self.running = {j: s for j, s in self.running.items() if j.submission != submission}

    def recheck_target(self) -> None:
        self._recheck = True

    def landed(self, links: Sequence[Link]) -> None:
        for link in links:
            self._postponed.landed(link.submission)
            self.remove(link.submission)
            self._failures.append(False)
        for suspect in self.suspects.values():
            suspect.cleared |= suspect.proofs.pop(links[-1].candidate, frozenset())
        self._new_target(keep=(Purpose.PREFIX, Purpose.RERUN, Purpose.CHECK))

    def moved(self) -> None:
        """Someone else changed the target, so nothing is known about it."""
        for suspect in self.suspects.values():
            suspect.cleared.clear()
        self._postponed.forget()
        self._new_target(keep=(Purpose.CHECK,))

    def _new_target(self, keep: Sequence[Purpose]) -> None:
        self.running = {j: s for j, s in self.running.items() if j.purpose in keep}
        self.red_gate = None
        self._tried.clear()

    def send_back(self, submission: int) -> None:
        """Move a submission that cannot go on for now behind all the others."""
        if submission in self.lineup or submission in self.suspects:
            self.remove(submission)
            self.add(submission)

    def finished(self, job: Job, verdict: Verdict) -> Ruling | None:
        witnessed = self.running.pop(job)
        if verdict.seconds:
            weight = 0.3 if self._timed else 1.0
            self.gate_seconds += weight * (verdict.seconds - self.gate_seconds)
            self._timed = True
        match job.purpose:
            case Purpose.PREFIX:
                for suspect in witnessed if not verdict.failed else ():
                    suspect.proofs[job.name] = verdict.ran
                for suspect in self.suspects.values():
                    suspect.waited += 1
                self._checks = {check: waited + 1 for check, waited in self._checks.items()}
            case Purpose.CONTROL:
                return self._judge_target(job.name, verdict, witnessed)
            case Purpose.RERUN:
                return self._judge_suspect(job.submission, verdict)
            case Purpose.TRIAL:
                self._tried.add(job.submission)
                if not verdict.failed:
                    self.lineup.remove(job.submission)
                    self.lineup.insert(0, job.submission)
            case Purpose.CHECK:
                del self._checks[job.submission]
        return None

    def _judge_target(
        self, gate: str, verdict: Verdict, witnessed: Sequence[_Suspect]
    ) -> Ruling | None:
        self._recheck = False
        if verdict.failed:
            self.red_gate = verdict.failed
            self.lineup[:0] = sorted(self.suspects)
            self.suspects.clear()
            self._postponed.forget()
            self.running = {j: s for j, s in self.running.items() if j.purpose != Purpose.RERUN}
            return Ruling.TARGET_RED
        for suspect in witnessed:
            suspect.cleared.add(gate)
        if self.red_gate:
            self._new_target(keep=(Purpose.CHECK,))
            return Ruling.TARGET_GREEN
        return None

    def _judge_suspect(self, submission: int, verdict: Verdict) -> Ruling | None:
        suspect = self.suspects[submission]
        if verdict.failed and verdict.failed not in suspect.cleared:
            self.suspects[submission] = _Suspect(verdict.failed, suspect.waited, suspect.cleared)
            return None
        flakes = self._flakes[submission] = self._flakes.get(submission, 0) + 1
        if verdict.failed or flakes > MAX_FLAKES:
            self.remove(submission)
            return Ruling.GUILTY
        # At the front it is the very candidate that has just passed.
        del self.suspects[submission]
        self.lineup.insert(0, submission)
        return Ruling.FLAKE

    def plan(
        self, chain: Sequence[Link], coming: int = 0, paused: bool = False, in_order: bool = False
    ) -> Decision:
        """`chain` follows the lineup, with gaps; `coming` more links are about to be built.

        With `in_order`, no batch is sent to the back.
        """
        checks = [(Job(Purpose.CHECK, submission=c), waited) for c, waited in self._checks.items()]
        if paused:
            return Decision(self._start([*self.running, *(job for job, _ in checks)]))
        chain = [*map(self._postponed.recall, chain)]
        green, red = _frontier(chain)
        if red == green + 1 and (culprit := self._single_out(chain[green], green)):
            return Decision(culprit=culprit, again=True)
        positions = {link.candidate: at for at, link in enumerate(chain, 1)}
        busy = sorted(
            at
            for job in self.running
            if job.purpose is Purpose.PREFIX
            and green < (at := positions.get(job.name, 0))
            and (self.red_gate or at < (red or math.inf))
        )

        def prefix(at: int) -> Job | None:
            return Job(Purpose.PREFIX, chain[at - 1].candidate) if at <= len(chain) else None

        kept = [prefix(at) for at in busy]
        if self.red_gate:
            whole = chain and not (chain[-1].verdict or coming or busy)
            remedies = [] if green else self._remedies(prefix(len(chain)) if whole else None)
            return Decision(self._start([*kept, *remedies, *(job for job, _ in checks)]), green)
        clear = len(chain) + coming  # Nothing is known against the links up to here.
        if red:
            postponed = (at for at, link in enumerate(chain) if link.submission in self._postponed)
            clear = next(postponed, clear)
        if red and red <= clear:
            if not (busy or in_order) and self._postpone(chain[green:red], behind=clear - red):
                return Decision(again=True)
            clear = 0
        chores = self._confirmations(landing=bool(green)) + checks
        chores.sort(key=lambda chore: (chore[0] not in self.running, -chore[1]))
        overdue = [job for job, waited in chores if waited >= PATIENCE]
        free = self.slots - len(kept) - len(overdue)
        fresh = self._spread([green, *busy], red, clear, free)
        wanted = [*kept, *overdue, *map(prefix, fresh), *(job for job, _ in chores)]
        return Decision(self._start(wanted), green)

    def _postpone(self, batch: Sequence[Link], behind: int) -> bool:
        if batch[-1].refused or not self._postponed.admit(batch, behind):
            return False
        for link in batch:
            self.lineup.remove(link.submission)
            self.lineup.append(link.submission)
        return True

    def _single_out(self, link: Link, ahead: int) -> Link | None:
        if link.refused:
            if ahead:
                return None
            self.remove(link.submission)
        elif self.red_gate:
            return None
        else:
            assert link.verdict and link.verdict.failed
            self.lineup.remove(link.submission)
            self._postponed.left(link.submission)
            self.suspects[link.submission] = _Suspect(link.verdict.failed)
        self._failures.append(True)
        return link

    def _confirmations(self, landing: bool) -> list[tuple[Job | None, int]]:
        """Return each suspect's next job and its age; None while the target is about to move."""
        doubted = [s for s in self.suspects.values() if s.gate not in s.cleared]
        alarm = sum(not s.proofs for s in doubted) >= SUSPICIOUS
        chores: list[tuple[Job | None, int]] = []
        for submission, suspect in self.suspects.items():
            job, waited = Job(Purpose.RERUN, submission=submission), suspect.waited
            if suspect.gate not in suspect.cleared:
                job, waited = Job(Purpose.CONTROL, suspect.gate), PATIENCE if alarm else waited
            chores.append((None if landing and job not in self.running else job, waited))
        return chores

    def _remedies(self, whole_chain: Job | None) -> list[Job]:
        """On a red target: see if it healed, then try all together, then the newest alone."""
        assert self.red_gate
        controls = [Job(Purpose.CONTROL, self.red_gate)] if self._recheck and self.lineup else []
        untried = (each for each in reversed(self.lineup) if each not in self._tried)
        trials = [Job(Purpose.TRIAL, submission=each) for each in untried]
        jobs = [*controls, *filter(None, [whole_chain]), *trials]
        return sorted(jobs, key=lambda job: job not in self.running)

    def _spread(self, points: list[int], red: int | None, clear: int, free: int) -> list[int]:
        """Choose prefixes for free slots: stride up to `clear`, or else halve the widest gap."""
        chosen = []
        for left in range(free, 0, -1):
            last = max(points)
            if last < clear:
                # Even steps, so that no short remainder needs a run of its own.
                steps = max(left, round((clear - last) / self.stride))
                at = last + math.ceil((clear - last) / steps)
            else:
                gaps = pairwise(sorted([*points, *filter(None, [red])]))
                low, high = max(gaps, key=lambda gap: gap[1] - gap[0], default=(0, 0))
                # Without a red there is nothing to find, and side work can use the slot.
                if red is None or high - low < 2:
                    break
                at = (low + high) // 2
            points.append(at)
            chosen.append(at)
        return chosen

    @property
    def stride(self) -> int:
        """How many submissions to add to a run, so that it has a fair chance of being green.

        A green run also costs a push, so where gates are cheap, longer and riskier prefixes pay.
        """
        rate = (sum(self._failures) + PRIOR_FAILURES) / (len(self._failures) + PRIOR_OUTCOMES)
        chance = GREEN_CHANCE * self.gate_seconds / (self.gate_seconds + self.push_seconds / 2)
        return max(1, round(math.log(chance) / math.log(1 - rate)))

    def _start(self, wanted: Sequence[Job | None]) -> list[Job]:
        """Fill the slots in this order. None keeps a slot free for a job that is not ready."""
        slots: list[Job | None] = []
        for job in wanted:
            if len(slots) < self.slots and not (job and job in slots):
                slots.append(job)
        jobs = [job for job in slots if job]
        suspects = list(self.suspects.values())
        self.running = {job: self.running.get(job, suspects) for job in jobs}
        return jobs


def _frontier(chain: Sequence[Link]) -> tuple[int, int | None]:
    """Return the length of the longest prefix that can land, and of the next that cannot."""
    green, red = 0, None
    for at, link in enumerate(chain, 1):
        if link.refused:
            return green, red or at
        if link.verdict and link.verdict.failed:
            red = red or at
        elif link.verdict:
            green, red = at, None
    return green, red
