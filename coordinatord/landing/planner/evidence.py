"""What is known against a batch that was red, and against one submission that is suspected."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from coordinatord.landing.planner.terms import Job
from coordinatord.landing.verdicts import Failing, Purpose, Step, Verdict

MAX_PROBED_TESTS = 20


@dataclass(eq=False)
class RedBatch:
    """Submissions that failed together, in their order in the chain. One of them is at fault."""

    failure: Verdict
    members: list[int]
    named: list[int]
    """The members that changed a file which the failure names."""
    tests: tuple[str, ...]
    """The tests to search with. Without any, the search needs whole runs."""
    involved: set[int] = field(default_factory=set)
    """The members that changed a file which a probe loaded."""
    cleared: set[int] = field(default_factory=set)
    """The members up to which a probe was green."""
    is_reproduced: bool = False
    """Whether a probe has failed on exactly these members."""
    has_given_way: bool = False
    other_tests: tuple[str, ...] = ()
    """Tests that failed in the whole run, and that the search so far does not explain."""
    everyone: tuple[int, ...] = ()
    """The members as they were in that run."""
    is_follow_up: bool = False
    """Whether it searches for a second fault. The first one may have been the only one."""

    @property
    def is_hanging(self) -> bool:
        return self.failure.how in (Failing.TIMED_OUT, Failing.OVERDUE)

    @property
    def in_doubt(self) -> list[int]:
        return [member for member in self.members if member not in self.cleared]

    @property
    def sole_involved(self) -> int | None:
        """The member that probably causes a failure which a probe has reproduced, if one does."""
        likely = [each for each in self.in_doubt if each in self.involved or each in self.named]
        is_clear = self.is_reproduced and len(likely) == 1 and likely[0] in self.involved
        return likely[0] if is_clear else None

    def follow_up(self, lineup: Collection[int]) -> RedBatch | None:
        """Return the search for the other tests, which is cheaper than another red run."""
        members = [member for member in self.everyone if member in lineup]
        if not (members and self.other_tests):
            return None
        return RedBatch(
            self.failure, members, [], self.other_tests, everyone=tuple(members), is_follow_up=True
        )

    def note_probe(
        self, verdict: Verdict, members: Collection[int], involved: Collection[int]
    ) -> None:
        self.involved.update(involved)
        if not verdict.failed:
            self.cleared.update(members)
            return
        self.members = [member for member in self.members if member in members]
        self.failure, self.is_reproduced = verdict, True
        self.other_tests += tuple(test for test in self.tests if test not in verdict.tests)
        self.tests = tuple(verdict.tests)[:MAX_PROBED_TESTS]

    def next_probe(self, is_known_flaky: bool) -> int:
        """Return the member up to which to probe next. A flaky test is first tried on them all."""
        if (is_known_flaky or self.is_follow_up) and not self.is_reproduced:
            return self.members[-1]
        in_doubt = self.in_doubt
        likely = [each for each in in_doubt if each in self.involved or each in self.named]
        likely = likely or in_doubt
        if likely == in_doubt[-1:] and len(in_doubt) > 1:
            return in_doubt[-2]
        return likely[(len(likely) - 1) // 2]


@dataclass(eq=False)
class Suspect:
    """A submission that was red. It is blamed once the target is green, and it is red again."""

    failure: Verdict
    ahead: set[int]
    """The submissions that were ahead of it. It may fail only together with them."""
    tests: tuple[str, ...] = ()
    """The tests to confirm with. Without any, that needs whole runs."""
    was_named: bool = False
    """Whether the failure names a file that it changed."""
    was_guessed: bool = False
    """Whether only a hint picked it out of several."""
    was_searched_for: bool = False
    """Whether whole runs were spent on finding it."""
    was_reproduced: bool = False
    """Whether its tests failed in a probe of the search too."""
    failures: int = 0
    """How often it has failed again."""
    other_failures: int = 0
    unanswered: int = 0
    passed_alone: bool = False
    waited: int = 0
    """For how many of the queue's own runs it has given way."""
    works_on_target: set[Step] = field(default_factory=set)
    tests_pass_on_target: bool = False
    are_tests_new: bool = False
    """The target lacks its failing tests, so only a whole run can show that it is green.
    """
    green_without: dict[str, frozenset[Step]] = field(default_factory=dict)
    """The steps that passed on each later candidate. They count once that candidate lands."""

    @property
    def step(self) -> Step:
        assert self.failure.failed
        return self.failure.failed

    @property
    def has_seen_green(self) -> bool:
        """Say whether a run of the queue has passed since it was set aside."""
        return bool(self.green_without or self.works_on_target)

    @property
    def is_target_cleared(self) -> bool:
        return self.step in self.works_on_target or (bool(self.tests) and self.tests_pass_on_target)

    def next_job(self, submission: int, others_are_ahead: bool) -> Job | None:
        """Return None while it has to wait for those ahead of it to land or leave."""
        if not self.is_target_cleared:
            return Job(
                Purpose.CONTROL, step=self.step, tests=() if self.are_tests_new else self.tests
            )
        # A probe is cheap enough to try at once, in case it fails all by itself.
        if others_are_ahead and (self.passed_alone or not self.tests):
            return None
        return Job(
            Purpose.RERUN,
            submission=submission,
            step=self.step if self.tests else None,
            tests=self.tests,
        )

    def use_whole_runs(self) -> None:
        self.tests, self.failures, self.was_reproduced = (), 0, False
