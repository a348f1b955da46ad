"""Compares a run's tests with those that ran on the target, to notice tests that went silent."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from agents_shim.protocol import Error
from coordinatord.config import Gate
from coordinatord.landing.gates.steps import Subject
from coordinatord.store.database import Store
from coordinatord.store.facts import TestBaseline
from coordinatord.toolchains.base import Project
from coordinatord.toolchains.runners import TestResults, plain_name

NO_TESTS = "every test, since none ran"
_REMEMBERED_RUNS = 32
_SELECTS_BY_CHANGE = re.compile(
    r"\bgit diff\b|\baffected\b|--(changed|onlyChanged|findRelatedTests|picked|since|testmon)"
)


class _Passed(NamedTuple):
    files: dict[str, str]
    deleted: dict[str, list[str]]
    """The target's tests that are no longer in the source, by file."""


class Baselines:
    """Owns, for each gate, the list of the tests that passed on the target."""

    def __init__(self, store: Store) -> None:
        self._facts = store.facts
        self._loaded: dict[str, TestBaseline | None] = {}
        self.measured_on: dict[str, str] = {}
        """For each gate, the tree that its baseline is known to describe."""
        self._by_tree: OrderedDict[str, dict[str, _Passed]] = OrderedDict()

    def _of(self, gate: str) -> TestBaseline | None:
        if gate not in self._loaded:
            self._loaded[gate] = self._facts.baseline_of(gate).get()
        return self._loaded[gate]

    def _set(self, gate: str, baseline: TestBaseline) -> None:
        if baseline != self._of(gate):
            self._loaded[gate] = baseline
            with suppress(Error):  # With a full disk, a later control measures it again.
                self._facts.baseline_of(gate).set(baseline)

    def note_control(self, gate: str, tree: str, tests: TestResults) -> None:
        """Take a run on the target itself as the truth about the target."""
        self.measured_on[gate] = tree
        files, before = _passed_files(tests), self._of(gate)
        earlier = self._by_tree.get(tree, {}).get(gate)
        # The same files ran more tests as a candidate, so the gate selects tests by what changed.
        selects = bool(earlier and earlier.files.keys() - files.keys() - tests.skipped)
        self._set(gate, TestBaseline(files, selects or bool(before and before.is_selective)))

    def note_landed(self, tree: str) -> None:
        for gate, passed in self._by_tree.get(tree, {}).items():
            before, self.measured_on[gate] = self._of(gate), tree
            self._set(gate, TestBaseline(passed.files, bool(before and before.is_selective)))

    def has_any(self, gate: str, tests: Collection[str]) -> bool:
        files = baseline.files if (baseline := self._of(gate)) else {}
        return bool(files) and (NO_TESTS in tests or not files.keys().isdisjoint(tests))

    def deleted_tests(self, tree: str) -> dict[str, list[str]]:
        runs = self._by_tree.get(tree, {}).values()
        return {file: tests for passed in runs for file, tests in passed.deleted.items()}

    def silenced_tests(
        self, gate: Gate, subject: Subject, tests: TestResults, project: Project
    ) -> list[str]:
        """Return the tests that a passing run should have run, and remember what it did run."""
        baseline = self._of(gate.name)
        if not baseline and not tests.has_runner:
            return []
        deleted: defaultdict[str, list[str]] = defaultdict(list)
        if not baseline:
            # Nothing is known of the target yet. A suspicion has it gated, which settles this.
            silenced = [test for test in tests.skipped if tests.files.get(test) in subject.changed]
            silenced += [] if tests.passed else [NO_TESTS]
        else:
            silenced = _newly_left_out(baseline, tests, tests.skipped)
            if not (baseline.is_selective or _SELECTS_BY_CHANGE.search(gate.run)):
                silenced += _newly_left_out(baseline, tests, tests.deselected)
                silenced += _not_collected(baseline, tests, project, subject.changed, deleted)
                silenced += [NO_TESTS] if baseline.files and not (tests.passed or silenced) else []
        self._by_tree.setdefault(subject.tree, {})[gate.name] = _Passed(
            _passed_files(tests), dict(deleted)
        )
        if len(self._by_tree) > _REMEMBERED_RUNS:
            self._by_tree.popitem(last=False)
        return sorted(set(silenced) - subject.may_silence)


def _passed_files(tests: TestResults) -> dict[str, str]:
    return {test: tests.files.get(test, "") for test in tests.passed}


def _newly_left_out(
    baseline: TestBaseline, tests: TestResults, left_out: frozenset[str]
) -> list[str]:
    """A new parameter can shift the ids of the others, so a test's passes are counted as well."""
    if not (skipped := [test for test in baseline.files if test in left_out]):
        return []
    before = Counter((file, plain_name(test)) for test, file in baseline.files.items())
    fewer = before - Counter((tests.files.get(test, ""), plain_name(test)) for test in tests.passed)
    return [test for test in skipped if fewer[baseline.files[test], plain_name(test)]]


def _not_collected(
    baseline: TestBaseline,
    tests: TestResults,
    project: Project,
    changed: frozenset[str],
    deleted: defaultdict[str, list[str]],
) -> list[str]:
    """Return the missing tests that are still in their files, and add the others to `deleted`."""
    reported = tests.passed | tests.skipped | tests.failed.keys()
    if not (missing := baseline.files.keys() - reported):
        return []
    # A test that only has other parameters now, or has moved to another class, still runs.
    still_run = {(tests.files.get(test, ""), plain_name(test)) for test in reported - tests.skipped}
    moved = {plain_name(test) for test in tests.passed - baseline.files.keys()}
    now_skipped = {plain_name(test) for test in tests.skipped if tests.files.get(test) in changed}
    source, silenced = cache(project.text), []
    for test in sorted(missing):
        file, name = baseline.files[test], plain_name(test)
        if not file or (file, name) in still_run:
            continue
        if _defines(file, source(file), name) or name in now_skipped - moved:
            silenced.append(test)
        elif file in changed and name not in moved:
            deleted[file].append(test)
    return silenced


def _defines(file: str, source: str, name: str) -> bool:
    """Look for the name as a function's, or as a quoted title that a call begins with."""
    if file.endswith(".py") and not name.lower().startswith("test"):
        return False  # A doctest goes by the name of a function that may stay when it is deleted.
    name = re.escape(name)
    return bool(re.search(rf"""\b(def|fn|func?|void) +{name}\b|\(\s*(['"`]){name}\2""", source))
