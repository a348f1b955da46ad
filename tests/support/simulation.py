"""Drives the real engine and planner through a made-up night, on a clock that costs nothing.

Only the outside world is replaced: a commit is a tuple of the submissions on it, with a negative
number for each outside push, and a gate is a sleep. Times are in gate runs.
"""

import asyncio
import random
import selectors
from collections import Counter
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import anyio

from agents_shim.protocol import Error
from coordinatord.git.target_tip import TargetTip
from coordinatord.landing.candidates.candidate import Base, Candidate
from coordinatord.landing.change import Work
from coordinatord.landing.engine import Engine
from coordinatord.landing.gates.steps import Subject
from coordinatord.landing.planner import Planner
from coordinatord.landing.publish.pusher import PushResult
from coordinatord.landing.verdicts import Failing, Step, StepKind, Verdict
from coordinatord.store.facts import TrackRecord
from coordinatord.store.outcomes import Reason, Refusal
from coordinatord.store.records import Landing, Submission
from coordinatord.system.waiting import Signal

GATE = Step(StepKind.GATE, "tests")
RUN_SECONDS = 60.0


@dataclass
class Night:
    """Submissions are numbered from 1, in their order of arrival."""

    arrivals: list
    bad: set = field(default_factory=set)
    hanging: set = field(default_factory=set)
    clashes: list = field(default_factory=list)
    """Pairs that pass alone and fail together."""
    conflicts: dict = field(default_factory=dict)
    """Submissions that cannot be merged on top of another one."""
    output: str = "nothing"
    """What a failure names: "nothing", "file" or "test"."""
    reports_early: bool = True
    """Whether a failing test is known before the run has ended."""
    probes_reproduce: bool = True
    loads: object = None
    """Gives, for a failing test's number, the submissions whose files it loads."""
    are_tests_new: bool = False
    """Whether a failing test came with its submission, so that the target lacks it."""
    flake_rate: float = 0.0
    slots: int = 1
    red_until_fix: int | None = None
    outage: tuple = (0, 0)
    outside_pushes: list = field(default_factory=list)
    checks: list = field(default_factory=list)
    push_time: float = 0.05
    probe_time: float = 0.05
    timeout: float = 30
    record: TrackRecord = field(default_factory=TrackRecord)
    seed: int = 0


class _Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "nothing is left to happen"
        self.now += timeout
        return []


class _SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_Jumping())

    def time(self):
        return self._selector.now


def _now():
    return anyio.current_time() / RUN_SECONDS


async def _spend(runs):
    await anyio.sleep(runs * RUN_SECONDS)


async def _nothing(*_):
    pass


class Simulation:
    """It plays the builder, the gates, the pusher, the queue's state and the rulings."""

    def __init__(self, night):
        self.night, self._random = night, random.Random(night.seed)
        self.landed, self.rejected, self.answered, self.suspected = {}, {}, {}, {}
        self.runs, self._passed, self.red_at = Counter(), set(), None
        self.is_paused, self.cause, self.changed = False, None, Signal()
        self.twins = SimpleNamespace(add=_nothing)
        self.baselines = SimpleNamespace(note_landed=lambda _: None, deleted_tests=lambda _: {})

    def run(self, limit=3000):
        anyio.run(self._play, limit, backend_options={"loop_factory": _SimulatedLoop})
        return self

    async def _play(self, limit):
        night, self._tip, self._progress = self.night, TargetTip(), Signal()
        self._tip.move_to(())
        planner = Planner(night.slots, night.record)
        self._engine = Engine(planner, self._tip, self, self, _Gates(self), self, self)
        events = [(at, self._submit, n) for n, at in enumerate(night.arrivals, 1)]
        events += [
            (at, self._push_from_outside, -n) for n, at in enumerate(night.outside_pushes, 1)
        ]
        events += [(at, self._check, -1000 - n) for n, at in enumerate(night.checks, 1)]
        async with anyio.create_task_group() as self._group:
            self._group.start_soon(self._engine.run)
            for at, happen, number in sorted(events, key=lambda event: event[0]):
                if at > _now():
                    await _spend(at - _now())
                happen(number)
            with anyio.fail_after(limit * RUN_SECONDS):
                while len(self.landed | self.rejected | self.answered) < len(
                    night.arrivals + night.checks
                ):
                    await self._progress.wait()
            self._group.cancel_scope.cancel()

    def _work(self, number):
        return Work(
            None, Submission(id=number, task_id=number, task="", commit="", submitted=0), ()
        )

    def _submit(self, number):
        self._engine.admit(self._work(number))

    def _push_from_outside(self, number):
        self._tip.outside_moves += 1
        self._tip.move_to((*self.tip, number))

    def _check(self, number):
        async def check():
            await self._engine.check(self._work(number))
            self._decide(self.answered, number)

        self._group.start_soon(check)

    def _decide(self, outcomes, number):
        assert number not in self.landed | self.rejected
        outcomes[number] = _now()
        self._progress.notify()

    @property
    def tip(self):
        return self._tip.commit

    def faults(self, tree):
        """Return the submissions whose tests fail on a tree. 0 stands for the target itself."""
        night = self.night
        found = [each for each in tree if each in night.bad]
        found += [second for first, second in night.clashes if first in tree and second in tree]
        return [0, *found] if night.red_until_fix and night.red_until_fix not in tree else found

    def is_good(self, tree):
        return not self.faults(tree) and self.night.hanging.isdisjoint(tree)

    def could_have_landed(self, number):
        is_mergeable = self.night.conflicts.get(number, "none") not in self.tip
        return is_mergeable and self.is_good((*self.tip, number))

    def waits(self, outcomes):
        return [at - self.night.arrivals[number - 1] for number, at in outcomes.items()]

    # The builder

    def base_at(self, tip):
        return Base(tip, "", None)

    async def build(self, tip, base, work):
        await anyio.lowlevel.checkpoint()
        if self.night.conflicts.get(work.id, "none") in base.commit:
            raise Refusal(Reason.CONFLICT, "", "")
        tree = (*base.commit, work.id)
        change = SimpleNamespace(
            work=work, base=base.commit, changes={f"{work.id}.py": None}, resolved=()
        )
        return Candidate(
            change, tree, Landing(work.id, tree), Base(tree, "", None), frozenset([GATE])
        )

    def keep_numbers_of(self, candidates):
        pass

    def has_lost_a_number(self, candidate):
        return False

    # The pusher

    async def push(self, base, landings, may_push):
        if may_push():
            await _spend(self.night.push_time)
            if base == self.tip:
                assert landings[-1].commit in self._passed, "an untested tree was pushed"
                assert landings[-1].commit[: len(base)] == base, "the target did not move forward"
                for landing in landings:
                    self._decide(self.landed, landing.submission)
                self._tip.move_to(landings[-1].commit)
        return PushResult()

    def batch_under_review(self, chain):
        return None

    def note_landing(self):
        pass

    # The queue's state

    def block(self, part, cause):
        pass

    def unblock(self, *parts):
        pass

    def is_blocked(self, part):
        return False

    # The rulings

    async def blame(self, work, *_):
        self._decide(self.rejected, work.id)

    async def refuse(self, number, *_):
        self._decide(self.rejected, number)

    def suspect(self, number, failure):
        self.suspected.setdefault(number, _now())

    def clear(self, number, flake):
        pass

    def red_target(self, failure):
        self.red_at = self.red_at or _now()
        return Error("target_red", "", "")

    def save(self, record):
        pass


class _Gates:
    def __init__(self, world):
        self._world, self._night, self.baselines = world, world.night, world.baselines
        self.on_forge = SimpleNamespace(earlier_commits=list, is_left_running=lambda _: False)

    async def refresh_surroundings(self):
        return ""

    async def warm_up(self, commit):
        pass

    def remembered_pass(self, subject):
        return Verdict() if subject.tree in self._world._passed else None

    async def target_subject(self, tip):
        return Subject(tip, tip, "")

    async def control(self, tip, step, was_red):
        return await self._whole_run(tip, "control", None)

    async def run(self, subject, purpose, limits):
        return self.remembered_pass(subject) or await self._whole_run(subject.tree, purpose, limits)

    def _failing(self, tree, flake_rate):
        world, (begins, ends) = self._world, self._night.outage
        failing = [0] if begins <= _now() < ends else world.faults(tree)
        return failing or ([-1] if world._random.random() < flake_rate else [])

    async def _whole_run(self, tree, purpose, limits):
        night = self._night
        self._world.runs[purpose] += 1
        if not night.hanging.isdisjoint(tree):
            is_cut = limits and limits.least_patience
            await _spend(5 if is_cut else night.timeout)
            return Verdict(GATE, Failing.OVERDUE if is_cut else Failing.TIMED_OUT)
        failing, length = self._failing(tree, night.flake_rate), 1
        if (
            failing
            and night.output == "test"
            and night.reports_early
            and limits
            and limits.stop_at_failure
        ):
            first = min(failing, key=self._moment_of)
            if not (limits.only_in_first_half and self._moment_of(first) > 0.5):
                failing, length = [first], self._moment_of(first)
        await _spend(length)
        if failing:
            return self._red(failing, length)
        self._world._passed.add(tree)
        return Verdict(ran=frozenset([GATE]), seconds=RUN_SECONDS)

    def _moment_of(self, test):
        """Return how far into a run a test stands."""
        return random.Random(f"{self._night.seed} {test}").random()

    def _red(self, failing, length):
        output = f"error in {failing[0]}.py" if self._night.output == "file" else ""
        tests = {f"test_{each}": "" for each in failing} if self._night.output == "test" else {}
        return Verdict(
            GATE, output=output, tests=tests, can_probe=True, seconds=length * RUN_SECONDS
        )

    async def probe(self, subject, step, tests, purpose):
        night = self._night
        self._world.runs["probe"] += 1
        failing = self._failing(subject.tree, night.flake_rate if "test_-1" in tests else 0)
        await _spend(night.probe_time)
        failing = [each for each in failing if f"test_{each}" in tests or each == 0]
        numbers = [int(test.removeprefix("test_")) for test in tests] if night.loads else []
        loaded = frozenset(f"{each}.py" for number in numbers for each in night.loads(number))
        if failing and night.probes_reproduce:
            return replace(self._red(failing, night.probe_time), loaded=loaded)
        ran = frozenset([] if night.are_tests_new else [GATE])
        return Verdict(loaded=loaded, ran=ran, seconds=night.probe_time * RUN_SECONDS)
