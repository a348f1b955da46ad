"""The interface that every test runner offers, and the results that they all add to."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from coordinatord.toolchains.base import Project

FOLDER_VARIABLE = "COORDINATORD_WATCH"
"""Names the watcher's folder. A runner hides it from its tests, so nested runs are left alone."""
MESSAGE_LIMIT = 4000
PLUGINS = Path(__file__).with_name("plugins")

Outcome = Literal["failed", "passed", "skipped"]


@dataclass(frozen=True)
class TestResults:
    __test__ = False

    failed: Mapping[str, str]
    """Each failed test's message, in order of failure. Its first line is the assertion."""
    passed: frozenset[str]
    skipped: frozenset[str]
    deselected: frozenset[str]
    """The tests that the runner found and then left out, if it can tell."""
    files: Mapping[str, str]
    """Each test's source file, relative to the checkout, where known."""
    has_runner: bool
    """Whether a known runner started, even if it ran no test."""
    loaded: frozenset[str]
    """In a probe: the checkout's files that the tests loaded, if the runner can tell."""
    planned: int
    """How many tests the runner has said that it will run, or 0."""

    @property
    def share_done(self) -> float | None:
        done = len(self.failed) + len(self.passed) + len(self.skipped)
        return done / self.planned if self.planned else None


class Tally:
    """The results so far. If an id is reported twice, failed beats passed, which beats skipped."""

    def __init__(self) -> None:
        self._failed: dict[str, str] = {}
        self._passed: set[str] = set()
        self._skipped: set[str] = set()
        self._deselected: set[str] = set()
        self._files: dict[str, str] = {}
        self._has_runner = False
        self._loaded: set[str] = set()
        self._planned = 0
        self._snapshot: TestResults | None = None

    def note_runner(self, loaded: Collection[str] = (), planned: int = 0) -> None:
        if loaded or planned or not self._has_runner:
            self._planned += planned
            self._loaded.update(loaded)
            self._has_runner, self._snapshot = True, None

    def note_deselected(self, test_ids: Collection[str]) -> None:
        self._deselected.update(test_ids)
        self._snapshot = None

    def add(self, test_id: str, outcome: Outcome, message: str = "", file: str = "") -> None:
        self._has_runner, self._snapshot = True, None
        if file:
            self._files[test_id] = file
        if outcome == "failed":
            message = message.strip()[:MESSAGE_LIMIT]
            self._failed[test_id] = message or self._failed.get(test_id, "")
        else:
            (self._passed if outcome == "passed" else self._skipped).add(test_id)

    def results(self) -> TestResults:
        if self._snapshot is None:
            self._snapshot = TestResults(
                failed=dict(self._failed),
                passed=frozenset(self._passed.difference(self._failed)),
                skipped=frozenset(self._skipped.difference(self._failed, self._passed)),
                deselected=frozenset(self._deselected.difference(self._failed, self._passed)),
                files=dict(self._files),
                has_runner=self._has_runner,
                loaded=frozenset(self._loaded),
                planned=self._planned,
            )
        return self._snapshot


@dataclass(frozen=True)
class GateRun:
    """One run of a gate command."""

    project: Project
    folder: Path
    """A new folder outside the checkout, for plugins and what they report."""
    environment: Mapping[str, str]
    only: frozenset[str] | None
    """The tests of a probe, or None in a full run."""
    tally: Tally

    def prepended(self, variable: str, entry: Path) -> dict[str, str]:
        """Return a search path with one more entry at its start."""
        rest = self.environment.get(variable)
        return {variable: f"{entry}{os.pathsep}{rest}" if rest else str(entry)}


class Runner:
    """What is known about one test runner. An instance serves one run."""

    def __init__(self, run: GateRun) -> None:
        self.run = run

    @classmethod
    def is_used_by(cls, project: Project) -> bool:
        raise NotImplementedError

    def install(self) -> dict[str, str]:
        """Write the runner's files into the run's folder. Return the variables that load them."""
        raise NotImplementedError

    def read_lines(self, lines: list[str]) -> None:
        """Take results from the next lines of the command's output."""

    @staticmethod
    def plain_name(test_id: str) -> str | None:
        """Return a test's name as its source has it, or None if the id has another form."""
        raise NotImplementedError
