"""Turns the repository's track record into the few numbers that the planner decides by."""

from __future__ import annotations

import math
from collections.abc import Collection

from coordinatord.landing.verdicts import Failing, Verdict
from coordinatord.store.facts import TrackRecord, moving_average

REMEMBERED = 100
MAX_FLAKY_TESTS = 500
# A batch is sized so that about this share of batches pass. Even odds would tell the most, but
# better odds land work sooner, and gave shorter waits in simulation.
GREEN_CHANCE = 0.6
# The record starts as if it held this many good submissions, and this many runs with one flake.
PRIOR_SUBMISSIONS, PRIOR_RUNS = 2, 10
# Reruns go on until a good submission would fail all of them at most this often.
TOLERATED_CHANCE = 0.015
# Where gates do flake, good submissions are suspected far more often, so the limit is stricter.
TOLERATED_CHANCE_WITH_FLAKES = 0.003
MAX_RERUNS = 4
MAX_WRONG_HINTS = 3
# A probe lands nothing, so it must be this much cheaper than a whole run.
PROBE_SHARE = 0.5
PROBES_TO_BLAME = 3
# Checking a hint takes two probes. Trusting it instead is assumed to waste a run one time in ten.
# So a hint is trusted once a probe takes more than this share of a run.
GUESSING_SHARE = 0.05
# Probes that are not used are not timed. So their last time fades, until they are tried again.
PROBE_FORGETTING = 0.95


class Odds:
    """Owns the updating and the reading of the track record."""

    def __init__(self, record: TrackRecord) -> None:
        self.record = record
        self._longest_red_run = 0.0

    def note_outcome(self, was_silent_fault: bool) -> None:
        self.record.silent_faults = [*self.record.silent_faults, was_silent_fault][-REMEMBERED:]

    def note_green_run(self, seconds: float) -> None:
        self.record.flaky_runs = [*self.record.flaky_runs, False][-REMEMBERED:]
        self.record.run_seconds = moving_average(self.record.run_seconds, seconds)
        if self.record.probe_seconds and not self.do_probes_pay:
            self.record.probe_seconds *= PROBE_FORGETTING

    def note_probe(self, seconds: float) -> None:
        self.record.probe_seconds = moving_average(self.record.probe_seconds, seconds)

    def note_flake(self, tests: Collection[str]) -> None:
        self.record.flaky_runs = [*self.record.flaky_runs, True][-REMEMBERED:]
        counts = self.record.flaky_tests
        for test in tests:
            counts[test] = counts.pop(test, 0) + 1
        self.record.flaky_tests = dict(list(counts.items())[-MAX_FLAKY_TESTS:])

    def note_hint(self, was_right: bool) -> None:
        self.record.wrong_hints = max(0, self.record.wrong_hints + (-1 if was_right else 1))

    @property
    def trusts_hints(self) -> bool:
        return self.record.wrong_hints < MAX_WRONG_HINTS

    @property
    def do_probes_pay(self) -> bool:
        """Until both kinds of run have been timed, probes are assumed to pay."""
        run, probe = self.record.run_seconds, self.record.probe_seconds
        return run is None or probe is None or probe < PROBE_SHARE * run

    @property
    def is_guessing_cheaper(self) -> bool:
        """Say whether to act on a good hint at once, instead of checking it with more probes."""
        run, probe = self.record.run_seconds or self._longest_red_run, self.record.probe_seconds
        return self.trusts_hints and (probe or 0) > GUESSING_SHARE * run

    def is_blame_cheap(self, waiting: int) -> bool:
        """Say whether confirming a suspect by probes delays the others by under a run in all."""
        run, probe = self.record.run_seconds or self._longest_red_run, self.record.probe_seconds
        return waiting * PROBES_TO_BLAME * (probe or 0) <= run

    def note_red_run(self, seconds: float) -> None:
        self._longest_red_run = max(self._longest_red_run, seconds)

    def are_known_flaky(self, tests: Collection[str]) -> bool:
        return bool(tests) and all(test in self.record.flaky_tests for test in tests)

    def reruns_needed(self, failure: Verdict, is_consistent: bool) -> int:
        """Return how often a suspect must fail again before it is blamed."""
        if failure.how is not Failing.FAILED:
            return 1
        if self.are_known_flaky(failure.tests):
            return MAX_RERUNS
        flakes = self.record.flaky_runs
        # A failure that keeps naming the suspect's file, or that a probe has already repeated, is
        # hardly a matter of chance.
        if is_consistent and not any(flakes):
            return 1
        rate = (sum(flakes) + 1) / (len(flakes) + PRIOR_RUNS)
        tolerated = TOLERATED_CHANCE_WITH_FLAKES if any(flakes) else TOLERATED_CHANCE
        return min(MAX_RERUNS, math.ceil(math.log(tolerated) / math.log(rate)))

    def fault_rate(self, red_batches: Collection[int] = ()) -> float:
        """Return the share of submissions whose fault only a search by whole runs can find.

        A fault that a probe or a named file finds costs one run whatever the batch, so it does not
        count. `red_batches` are the sizes of those that are being searched now.
        """
        faults = self.record.silent_faults
        seen = len(faults) + sum(red_batches) + PRIOR_SUBMISSIONS
        return (sum(faults) + len(red_batches)) / seen


def batch_size(rate: float) -> float:
    """Return how many fresh submissions to gate together. With no faults on record, all of them."""
    return max(1, round(math.log(GREEN_CHANCE) / math.log(1 - rate))) if rate else math.inf


def search_size(rate: float, size: int) -> int:
    """Return how many to gate from the front of a batch that is known to hold a fault."""
    good = 1 - rate

    def green_chance(count: int) -> float:
        return (good**count - good**size) / (1 - good**size)

    return min(range(1, size), key=lambda count: abs(green_chance(count) - GREEN_CHANCE))
