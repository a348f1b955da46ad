"""Drives the production planner through a made-up night, with a clock that costs nothing."""

import heapq
import itertools
import random
from dataclasses import dataclass, field

from coordinatord.landing.planner import Planner
from coordinatord.landing.planner.terms import Link, Purpose, Ruling, Verdict

GATE = "tests"
RECHECK_EVERY = 5


@dataclass
class Night:
    """Times are in gate runs. Submissions are numbered from 1, in order of arrival."""

    arrivals: list
    bad: set = field(default_factory=set)
    clashes: list = field(default_factory=list)
    waits_for: dict = field(default_factory=dict)
    """Submissions that cannot be built for as long as another is ahead of them."""
    flake_rate: float = 0.0
    slots: int = 1
    red_until_fix: int | None = None
    outage: tuple = (0, 0)
    outside_pushes: list = field(default_factory=list)
    checks: list = field(default_factory=list)
    push_time: float = 0.05
    seed: int = 0


class Simulation:
    """A tree is a tuple: the submissions on it, and a negative number for each outside push."""

    def __init__(self, night):
        self.night, self.random = night, random.Random(night.seed)
        self.planner = Planner(night.slots, gate_seconds=1, push_seconds=night.push_time)
        self.order = itertools.count()
        self.now, self.tip, self.pushing = 0.0, (), False
        self.verdicts, self.passed, self.jobs, self.events = {}, set(), {}, []
        self.landed, self.rejected, self.answered, self.runs = {}, {}, {}, 0
        for submission, at in enumerate(night.arrivals, 1):
            self.at(at, self.planner.add, submission)
        for number, at in enumerate(night.outside_pushes, 1):
            self.at(at, self.pushed_from_outside, -number)
        for number, at in enumerate(night.checks, 1):
            self.at(at, self.planner.add_check, -1000 - number)

    def at(self, moment, action, *args):
        heapq.heappush(self.events, (moment, next(self.order), action, args))

    def is_good(self, tree):
        night, held = self.night, set(tree)
        broken = night.red_until_fix and night.red_until_fix not in held
        return not (broken or held & night.bad or any(set(pair) <= held for pair in night.clashes))

    def run(self, limit=5000):
        while self.events:
            self.now, _, action, args = heapq.heappop(self.events)
            assert self.now < limit, "the night never ended"
            action(*args)
            if not self.events or self.events[0][0] > self.now:
                self.steer()
        return self

    def steer(self):
        while True:
            lineup, waits_for = self.planner.lineup[:128], self.night.waits_for
            built = [n for at, n in enumerate(lineup) if waits_for.get(n) not in lineup[:at]]
            trees = [self.tip + tuple(built[: at + 1]) for at in range(len(built))]
            chain = [Link(tree[-1], repr(tree), self.verdicts.get(tree)) for tree in trees]
            if not (plan := self.planner.plan(chain)).again:
                break
        assert len(plan.jobs) <= self.night.slots
        self.drop_cancelled()
        for job in plan.jobs:
            if job not in self.jobs:
                self.start(job, {repr(tree): tree for tree in trees})
        if plan.land and not self.pushing:
            self.pushing = True
            done = self.now + self.night.push_time
            self.at(done, self.pushed, self.tip, trees[plan.land - 1], chain[: plan.land])

    def drop_cancelled(self):
        self.jobs = {job: token for job, token in self.jobs.items() if job in self.planner.running}

    def start(self, job, trees):
        alone = self.tip + ((job.submission,) if job.submission else ())
        tree = trees[job.name] if job.purpose is Purpose.PREFIX else alone
        down = self.night.outage[0] <= self.now < self.night.outage[1]
        green = self.is_good(tree) and not down and self.random.random() >= self.night.flake_rate
        verdict = Verdict(None, frozenset([GATE]), 1) if green else Verdict(GATE, seconds=1)
        self.jobs[job] = token = object()
        self.at(self.now + 1, self.finish, job, token, tree, verdict)

    def finish(self, job, token, tree, verdict):
        if self.jobs.get(job) is not token:
            return
        self.runs += 1
        self.verdicts[tree] = verdict
        self.passed |= set() if verdict.failed else {tree}
        if job.purpose is Purpose.CHECK:
            self.answered[job.submission] = self.now
        match self.planner.finished(job, verdict):
            case Ruling.GUILTY:
                self.rejected[job.submission] = self.now
            case Ruling.TARGET_RED:
                self.at(self.now + RECHECK_EVERY, self.planner.recheck_target)
            case Ruling.TARGET_GREEN:
                self.forget_failures()
        self.drop_cancelled()

    def forget_failures(self):
        self.verdicts = {tree: v for tree, v in self.verdicts.items() if not v.failed}

    def pushed(self, lease, tree, links):
        self.pushing = False
        if lease != self.tip:
            return
        assert tree in self.passed, "an untested tree was pushed"
        assert tree[: len(self.tip)] == self.tip, "the target did not move forward"
        for link in links:
            assert link.submission not in self.landed | self.rejected
            self.landed[link.submission] = self.now
        self.move_to(tree, lambda: self.planner.landed(links))

    def pushed_from_outside(self, commit):
        self.move_to((*self.tip, commit), self.planner.moved)

    def move_to(self, tree, tell_planner):
        if self.planner.red_gate:
            self.forget_failures()
        self.tip = tree
        tell_planner()
        self.drop_cancelled()

    def waits(self, outcomes):
        return [at - self.night.arrivals[submission - 1] for submission, at in outcomes.items()]
