"""Learns which tests a gate ran, and narrows a probe to some of them.

A gate is any shell command, and it is never parsed or rewritten. Runners are reached through the
environment alone. In a full run they test, print and exit as they would without it.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.runners.base import (
    FOLDER_VARIABLE,
    GateRun,
    Runner,
    Tally,
    TestResults,
)
from coordinatord.toolchains.runners.cargo import CargoTest
from coordinatord.toolchains.runners.events import EventFile
from coordinatord.toolchains.runners.go import GoTest
from coordinatord.toolchains.runners.junit import Reports
from coordinatord.toolchains.runners.node import Node
from coordinatord.toolchains.runners.pytest import Pytest

__all__ = ["TestResults", "TestWatcher", "plain_name"]

_RUNNERS: tuple[type[Runner], ...] = (Pytest, Node, GoTest, CargoTest)
# Linux refuses to start a program with a variable over 128 KiB.
_VARIABLE_BYTES = 100_000
_COLOUR = re.compile(r"\x1b(\[[\d;]*m|\(B)")


class TestWatcher:
    """Watches one run of a gate command. Make it before the command starts.

    `environment` is what the command gets on top of `os.environ`, where None removes a variable.
    With `only`, the run is a probe of those tests. `junit` has patterns of JUnit XML reports.
    The caller removes `scratch` afterwards.
    """

    __test__ = False

    def __init__(
        self,
        project: Project,
        scratch: Path,
        environment: Mapping[str, str | None],
        only: Collection[str] | None = None,
        junit: Sequence[str] = (),
    ) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="tests-", dir=scratch)).resolve()
        wanted = None if only is None else sorted(only)
        settings = {"checkout": str(project.folder.resolve()), "only": wanted}
        (folder / "settings.json").write_text(json.dumps(settings))
        current = {k: v for k, v in {**os.environ, **environment}.items() if v is not None}
        self._tally = Tally()
        self._events = EventFile(folder / "events")
        self._lines: list[str] = []
        run = GateRun(
            project, folder, current, None if only is None else frozenset(only), self._tally
        )
        self._reports = Reports(run, junit)
        self._runners = [runner(run) for runner in _RUNNERS if runner.is_used_by(project)]

        self.variables: dict[str, str] = {}
        """What to add to the command's environment."""
        for runner in self._runners:
            added = runner.install()
            # The next runner may extend the same variable.
            current.update(added)
            self.variables.update(added)
        if self.variables:
            self.variables[FOLDER_VARIABLE] = str(folder)
        if wanted is not None:
            self.variables["COORDINATORD_TESTS"] = _listing(wanted)

    def read_line(self, line: str) -> None:
        """Take the next line of the command's output."""
        self._lines.append(line)

    def read_reports(self) -> None:
        """Add the JUnit reports that the run wrote. Call this once, after it has ended."""
        self._reports.read()

    def results(self) -> TestResults:
        """Return what is known so far."""
        arrived, self._lines = self._lines, []
        lines = [_COLOUR.sub("", line).rstrip("\r\n") for line in arrived]
        self._events.read_into(self._tally)
        for runner in self._runners:
            runner.read_lines(lines)
        return self._tally.results()


def _listing(test_ids: Sequence[str]) -> str:
    """Return as many ids as fit in a variable, one on each line."""
    text = "\n".join(test_ids).replace("\0", "").encode(errors="replace")
    if len(text) > _VARIABLE_BYTES:
        text = text[:_VARIABLE_BYTES].rpartition(b"\n")[0]
    return text.decode()


def plain_name(test_id: str) -> str:
    """Return a test's function name or title as its source file has it, without parameters."""
    for runner in _RUNNERS:
        if name := runner.plain_name(test_id):
            return name
    # An id from a JUnit report, or that of a file or package.
    return re.sub(r"(?<=\w)[\[(].*", "", test_id).rpartition("::")[2]
