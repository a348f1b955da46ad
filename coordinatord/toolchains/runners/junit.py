"""JUnit XML reports, from any other runner. An id is `classname::name`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from coordinatord.system.patterns import matcher
from coordinatord.toolchains.runners.base import GateRun

_NOT_SEARCHED = (".git", "node_modules", ".venv")


class Reports:
    """The reports that one run writes. Those that were there before it are ignored."""

    def __init__(self, run: GateRun, patterns: Sequence[str]) -> None:
        self._run, self._patterns = run, tuple(patterns)
        self._seen = set(self._find())

    def read(self) -> None:
        for path, _ in sorted(set(self._find()) - self._seen):
            self._read_file(path)

    def _find(self) -> Iterator[tuple[Path, int]]:
        """Yield each report, with the time of its last change."""
        if not self._patterns:
            return
        is_report, checkout = matcher(self._patterns), self._run.project.folder
        for folder, subfolders, names in os.walk(checkout):
            subfolders[:] = [name for name in subfolders if name not in _NOT_SEARCHED]
            prefix = f"{folder}/".removeprefix(f"{checkout}/")
            for name in names:
                if is_report(prefix + name) and (path := Path(folder, name)).is_file():
                    yield path, path.stat().st_ctime_ns

    def _read_file(self, path: Path) -> None:
        import junitparser

        try:
            report: Any = junitparser.JUnitXml.fromfile(str(path))
        except (OSError, SyntaxError, ValueError, LookupError, junitparser.JUnitXmlError):
            # A run that was killed can leave half a report.
            return
        self._run.tally.note_runner()
        # `node --test` puts cases directly under <testsuites>, where iterating would miss them.
        for element in report._elem.iter("testcase"):
            case = junitparser.TestCase.fromelem(element)  # type: ignore[no-untyped-call]
            test_id = "::".join(filter(None, (case.classname, case.name)))
            if test_id and (self._run.only is None or test_id in self._run.only):
                self._add(test_id, case.result, self._source(element.get("file", "")))

    def _add(self, test_id: str, results: list[Any], file: str) -> None:
        from junitparser import Skipped

        if failures := [result for result in results if not isinstance(result, Skipped)]:
            message = "\n".join(filter(None, (failures[0].message, failures[0].text)))
            self._run.tally.add(test_id, "failed", message, file)
        else:
            self._run.tally.add(test_id, "skipped" if results else "passed", file=file)

    def _source(self, file: str) -> str:
        project = self._run.project
        name = os.path.relpath((project.folder / file).resolve(), project.folder.resolve())
        return name if name in project.files else ""
