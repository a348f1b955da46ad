"""Decides what to gate, what to push and whom to suspect. It does no I/O and reads no clock.

The whole chain is gated first, unless the track record shows that shorter prefixes pay. A red run
is searched in the cheapest way that its output allows: with probes if it names tests, by suspecting
whoever changed a file that it names, and otherwise with whole runs. Only a whole green run lands.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from coordinatord.landing.planner.evidence import Suspect
from coordinatord.landing.planner.odds import Odds, batch_size
from coordinatord.landing.planner.prefixes import split, spread
from coordinatord.landing.planner.red_batches import RedBatches
from coordinatord.landing.planner.suspects import PATIENCE, Suspects
from coordinatord.landing.planner.terms import Conclusion, Decision, Job, Link, Ruling
from coordinatord.landing.verdicts import EarlyStop, Failing, Purpose, Step, Verdict
from coordinatord.store.facts import TrackRecord

# A red batch gives way only to this many fresh submissions, and only while there are few of them.
ENOUGH_BEHIND, MAX_RED_BATCHES = 3, 3
# A batch of this size may well hold a second fault.
LARGE_BATCH = 8
# The least seconds after which a run counts as overdue: at first, and once a batch has hung.
OVERDUE_SECONDS, SEARCH_OVERDUE_SECONDS = 60.0, 3.0


class JobStart(NamedTuple):
    """What was true when a job began."""

    members: list[int]
    """The submissions on top of the target. For a rerun: those that the suspect still waits for."""
    suspects: list[Suspect]


class Planner:
    """Owns the order of the queue, and all that is known against its submissions."""

    def __init__(self, slots: int, record: TrackRecord) -> None:
        self.slots, self.odds = slots, Odds(record)
        self.lineup: list[int] = []
        self.suspects = Suspects(self.odds)
        self.running: dict[Job, JobStart] = {}
        self.red_step: Step | None = None
        """The step that fails on the target itself, if one does."""
        self.conclusions: list[Conclusion] = []
        """What has been concluded. The caller takes these away."""
        self._red_batches = RedBatches(self.odds)
        self._checks: dict[int, int] = {}
        self._tried_as_fix: set[int] = set()
        self._chains_tried_as_fix: set[str] = set()
        self.wants_recheck = False
        """Whether a red target is to be gated again, in case the machine has healed."""

    # What happens to submissions and to the target

    def add(self, submission: int) -> None:
        self.lineup.append(submission)

    def add_check(self, check: int) -> None:
        self._checks[check] = 0

    def remove(self, submission: int) -> None:
        self._leave_lineup(submission)
        self.suspects.forget(submission)
        self._checks.pop(submission, None)
        self._tried_as_fix.discard(submission)
        self.running = {job: at for job, at in self.running.items() if job.submission != submission}

    def _leave_lineup(self, submission: int) -> None:
        if submission in self.lineup:
            self.lineup.remove(submission)
        self._red_batches.forget(submission)

    def move_to_front(self, submission: int) -> None:
        if submission in self.lineup:
            self.lineup.remove(submission)
            self.lineup.insert(0, submission)

    def send_back(self, submission: int) -> None:
        """Move a submission that cannot go on for now behind all the others."""
        if submission in self.lineup or submission in self.suspects:
            self.remove(submission)
            self.add(submission)

    def set_aside(self, submission: int, suspect: Suspect) -> None:
        self._leave_lineup(submission)
        self.suspects[submission] = suspect
        self.conclusions.append(Conclusion(Ruling.SUSPECTED, submission, suspect.failure))

    def note_landed(self, submissions: Sequence[int], candidate: str) -> None:
        self._red_batches.note_landed(submissions)
        for submission in submissions:
            self.remove(submission)
            self.odds.note_outcome(was_silent_fault=False)
        self.suspects.note_landed(candidate)
        self._note_new_target(keep=(Purpose.PREFIX, Purpose.PROBE, Purpose.RERUN, Purpose.CHECK))

    def note_moved(self) -> None:
        """Someone else changed the target, so nothing is known about it."""
        self.suspects.note_target_moved()
        self._red_batches.clear()
        self._note_new_target(keep=(Purpose.CHECK,))

    def _note_new_target(self, keep: Sequence[Purpose]) -> None:
        self.running = {job: at for job, at in self.running.items() if job.purpose in keep}
        self.red_step, self.wants_recheck = None, False
        self._tried_as_fix.clear()
        self._chains_tried_as_fix.clear()

    # What runs have shown

    def finished(self, job: Job, verdict: Verdict, named: Sequence[int] = ()) -> None:
        """`named` are those that changed a file which the failure names, or the probe loads."""
        started = self.running.pop(job)
        if job.tests:
            self.odds.note_probe(verdict.seconds)
        elif verdict.failed:
            self.odds.note_red_run(verdict.seconds)
        elif verdict.seconds:
            self.odds.note_green_run(verdict.seconds)
        match job.purpose:
            case Purpose.PREFIX:
                self._note_prefix(job, verdict, started, named)
            case Purpose.PROBE:
                self._red_batches.note_probe(verdict, started.members, named)
            case Purpose.CONTROL if job.tests:
                self.suspects.note_probed_target(job, verdict, started.suspects)
            case Purpose.CONTROL:
                self._note_control(job, verdict, started.suspects)
            case Purpose.RERUN:
                self.suspects[job.submission].was_named &= (
                    job.submission in named or not verdict.failed
                )
                self._note_rerun(job, verdict, bool(started.members))
            case Purpose.TRIAL:
                self._note_trial(job.submission, verdict)
            case Purpose.CHECK:
                del self._checks[job.submission]

    def note_red_request(
        self, links: Sequence[Link], verdict: Verdict, named: Sequence[int]
    ) -> None:
        """The checks of a pull request have failed on a prefix that had passed the gates."""
        job = Job(Purpose.PREFIX, links[-1].candidate)
        self._note_prefix(job, verdict, self._started(job, links), named)

    def _note_prefix(
        self, job: Job, verdict: Verdict, started: JobStart, named: Sequence[int]
    ) -> None:
        for suspect in self.suspects.values():
            suspect.waited += 1
        self._checks = {check: waited + 1 for check, waited in self._checks.items()}
        members = [member for member in started.members if member in self.lineup]
        doubted, self._red_batches.unreproduced = self._red_batches.unreproduced, None
        if not verdict.failed:
            for suspect in started.suspects:
                suspect.green_without[job.candidate] = verdict.ran
            if (
                doubted
                and members
                and set(doubted.members).intersection(self.lineup) <= set(members)
            ):
                self.odds.note_flake(doubted.failure.tests)
                self.conclusions.append(Conclusion(Ruling.FLAKE, members[-1], doubted.failure))
        elif self.red_step:
            self._chains_tried_as_fix.add(job.candidate)
        elif verdict.can_probe and not doubted:
            tests = [test for test in verdict.tests if test not in self.suspects.misleading_tests]
            self._red_batches.note_red_run(verdict, members, named, tests)
        else:
            self._red_batches.note_red_run(verdict, members, named, tests=())

    def _note_trial(self, submission: int, verdict: Verdict) -> None:
        self._tried_as_fix.add(submission)
        if not verdict.failed:
            self.move_to_front(submission)
        elif verdict.how is Failing.SILENCED:
            # Skipping the broken test is a fix that only the operator can accept.
            self.conclusions.append(Conclusion(Ruling.GUILTY, submission, verdict))
            self.remove(submission)

    def _note_control(self, job: Job, verdict: Verdict, witnesses: Sequence[Suspect]) -> None:
        assert job.step
        self.wants_recheck = False
        if verdict.failed:
            self.red_step = verdict.failed
            self.conclusions += [
                Conclusion(Ruling.CLEARED, id, each.failure) for id, each in self.suspects.items()
            ]
            self.conclusions.append(Conclusion(Ruling.TARGET_RED, 0, verdict))
            self.lineup[:0] = sorted(self.suspects)
            self.suspects.clear()
            self.suspects.misleading_tests.clear()
            self._red_batches.clear()
            self.running = {
                j: at for j, at in self.running.items() if j.purpose is not Purpose.RERUN
            }
            return
        for suspect in witnesses:
            suspect.works_on_target.add(job.step)
        if self.red_step:
            self._note_new_target(keep=(Purpose.CHECK,))

    def _note_rerun(self, job: Job, verdict: Verdict, had_others_ahead: bool) -> None:
        if not (conclusion := self.suspects.judge_rerun(job, verdict, had_others_ahead)):
            return
        self.conclusions.append(conclusion)
        if conclusion.ruling is Ruling.GUILTY:
            self.remove(job.submission)
        elif conclusion.ruling is not Ruling.SUSPECTED:
            # At the front, it is the very candidate that has just passed.
            self.lineup.insert(0, job.submission)

    # What to do next

    def limits(self, job: Job) -> EarlyStop:
        """Only the queue's own runs are cut short. A run that can blame always goes to its end."""
        if job.purpose is not Purpose.PREFIX:
            return EarlyStop()
        if self.red_step:
            return EarlyStop(least_patience=OVERDUE_SECONDS)
        has_hung = any(batch.is_hanging for batch in self._red_batches)
        can_search = self.odds.do_probes_pay and not self._red_batches.unreproduced
        is_searching_whole = any(not batch.tests for batch in self._red_batches)
        return EarlyStop(
            can_search and not is_searching_whole,
            len(self.running[job].members) >= LARGE_BATCH and not self.suspects,
            SEARCH_OVERDUE_SECONDS if has_hung else OVERDUE_SECONDS,
        )

    @property
    def batch_size(self) -> float:
        return batch_size(self._fault_rate)

    @property
    def _fault_rate(self) -> float:
        return self.odds.fault_rate(
            [len(batch.members) for batch in self._red_batches if not batch.tests]
        )

    def plan(
        self, chain: Sequence[Link], coming: int = 0, paused: bool = False, in_order: bool = False
    ) -> Decision:
        """`chain` follows the lineup, with gaps, and `coming` more links are about to be built.

        With `in_order`, no batch is sent to the back.
        """
        checks = [
            (Job(Purpose.CHECK, submission=id), waited >= PATIENCE)
            for id, waited in self._checks.items()
        ]
        if paused:
            return Decision(self._start([*self.running, *(job for job, _ in checks)], chain))
        if refused := next((at for at, link in enumerate(chain, 1) if link.is_refused), None):
            chain, coming = chain[: refused // 2], 0
        green = max((at for at, link in enumerate(chain, 1) if link.is_green), default=0)
        if self._narrow_down([link.submission for link in chain[:green]]):
            return Decision(again=True)
        kept = self._useful_runs(chain, green)
        if self.red_step:
            fixes = [] if green else self._attempts_to_fix(chain if not (coming or kept) else ())
            return Decision(
                self._start([*kept.values(), *fixes, *(job for job, _ in checks)], chain), green
            )
        if not (kept or in_order) and self._give_way(chain[green:], coming):
            return Decision(again=True)
        chores = [*self.suspects.jobs({link.submission for link in chain}, coming), *checks]
        chores.sort(
            key=lambda chore: (self.suspects.may_hang(chore[0]), chore[0] not in self.running)
        )

        def unless_landing(job: Job) -> Job | None:
            """A job on the target would be wasted while the target is about to move."""
            return (
                None
                if green and job not in self.running and job.purpose is not Purpose.CHECK
                else job
            )

        urgent = [unless_landing(job) for job, is_urgent in chores if is_urgent]
        free = max(0, self.slots - len(kept) - len(urgent))
        own = self._next_runs(chain, green, sorted(kept), coming, free)
        idle = [unless_landing(job) for job, is_urgent in chores if not is_urgent]
        return Decision(self._start([*kept.values(), *urgent, *own, *idle], chain), green)

    def _narrow_down(self, green: Sequence[int]) -> bool:
        """Set aside whoever the evidence now points to. Return whether the lineup changed."""
        if not (found := self._red_batches.narrow_down(green)):
            return False
        batch, suspects = found
        for submission, suspect in suspects.items():
            self.set_aside(submission, suspect)
        if batch.tests and (follow_up := batch.follow_up(self.lineup)):
            self._red_batches.append(follow_up)
        return True

    def _useful_runs(self, chain: Sequence[Link], green: int) -> dict[int, Job]:
        """Return, by length, the running prefixes that can still turn out green."""
        useful = {}
        members: set[int] = set()
        for length, link in enumerate(chain, 1):
            members.add(link.submission)
            if any(members.issuperset(batch.members) for batch in self._red_batches):
                break
            job = Job(Purpose.PREFIX, link.candidate)
            if length > green and (job in self.running or link.is_running):
                useful[length] = job
        return useful

    def _give_way(self, links: Sequence[Link], coming: int) -> bool:
        """Send a red batch to the back, once. A run on fresh work lands more than a search does."""
        batch = self._red_batches.holding(links[0].submission) if links else None
        if (
            not batch
            or batch.tests
            or batch.has_given_way
            or len(self._red_batches) > MAX_RED_BATCHES
        ):
            return False
        fresh = sum(not self._red_batches.holding(link.submission) for link in links)
        if coming + fresh < ENOUGH_BEHIND:
            return False
        batch.has_given_way = True
        for link in links:
            if link.submission in batch.members:
                self.lineup.remove(link.submission)
                self.lineup.append(link.submission)
        return True

    def _next_runs(
        self, chain: Sequence[Link], green: int, busy: list[int], coming: int, free: int
    ) -> list[Job | None]:
        """Choose runs for the free slots. None stands for one whose candidate is being built."""
        rest = chain[green:]
        fresh = next(
            (at for at, link in enumerate(rest) if self._red_batches.holding(link.submission)),
            len(rest) + coming,
        )
        if fresh or not rest:
            lengths = spread(max([green, *busy]), green + fresh, free, self._fault_rate)
        else:
            batch = self._red_batches.holding(rest[0].submission)
            assert batch
            places = {
                link.submission: at
                for at, link in enumerate(chain, 1)
                if link.submission in batch.members
            }
            if any(member not in places for member in batch.members):
                # One of them is not built, so the others may be green without it.
                lengths = [] if coming or busy else [max(places.values())]
            elif batch.tests:
                member = batch.next_probe(self.odds.are_known_flaky(batch.tests))
                candidate = chain[places[member] - 1].candidate
                return [Job(Purpose.PROBE, candidate, step=batch.failure.failed, tests=batch.tests)]
            else:
                lengths = split([green, *busy, max(places.values())], free, self._fault_rate)
        return [
            Job(Purpose.PREFIX, chain[at - 1].candidate) if at <= len(chain) else None
            for at in lengths
        ]

    def _attempts_to_fix(self, whole_chain: Sequence[Link]) -> list[Job]:
        """On a red target: see if it has healed, then try all together, then the newest alone."""
        jobs = (
            [Job(Purpose.CONTROL, step=self.red_step)] if self.wants_recheck and self.lineup else []
        )
        if len(whole_chain) > 1 and whole_chain[-1].candidate not in self._chains_tried_as_fix:
            jobs.append(Job(Purpose.PREFIX, whole_chain[-1].candidate))
        jobs += [
            Job(Purpose.TRIAL, submission=id)
            for id in reversed(self.lineup)
            if id not in self._tried_as_fix
        ]
        return sorted(jobs, key=lambda job: job not in self.running)

    def _start(self, wanted: Sequence[Job | None], chain: Sequence[Link]) -> list[Job]:
        """Fill the slots in this order. None keeps a slot free for a job that is not ready."""
        slots: list[Job | None] = []
        for job in wanted:
            if len(slots) < self.slots and not (job and job in slots):
                slots.append(job)
        self.running = {
            job: self.running.get(job) or self._started(job, chain) for job in slots if job
        }
        return list(self.running)

    def _started(self, job: Job, chain: Sequence[Link]) -> JobStart:
        members = [link.submission for link in chain]
        if job.candidate:
            members = members[: [link.candidate for link in chain].index(job.candidate) + 1]
        elif suspect := self.suspects.get(job.submission):
            members = [member for member in members if member in suspect.ahead]
        return JobStart(members, list(self.suspects.values()))
