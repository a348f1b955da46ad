"""`cargo test`. An id is the name that Cargo prints: `tests::adds`.

A doctest's id has no line number: `src/lib.rs - add`. A crate that does not compile is `crate
shop`. Results come from the output, where `--quiet` names only the tests that fail.
"""

from __future__ import annotations

import re
from functools import cached_property

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.cargo import Cargo
from coordinatord.toolchains.runners.base import GateRun, Outcome, Runner
from coordinatord.toolchains.runners.wrapper import Wrapper

_TEST_ID = re.compile(r"(?:[\w#]+::)*(?:r#)?(\w+)")
_DOCTEST_ID = re.compile(r"(\S+\.(?:rs|md)) -(?: (.+))?")
_SUITE_START = re.compile(r"running \d+ tests?")
_RESULT = re.compile(r"test (.+?) \.\.\. (.*)|(.+) --- (FAILED)")
_OUTPUT_START = re.compile(r"---- (.+) stdout ----")
_NAME_SUFFIX = re.compile(r" ?\(line \d+\).*| - should panic.*")
_PANIC = re.compile(r"thread '.*panicked at \S+:\d+:\d+:")
_BUILD_FAILURE = re.compile(r"error: could not compile `([^`]+)`")
_TEST_FUNCTION = re.compile(r"#\[[\w:]*test\b[^{]*?\bfn (?:r#)?(\w+)")
_OUTCOMES: dict[str, Outcome] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_LINE_LIMIT = 60


class CargoTest(Runner):
    def __init__(self, run: GateRun) -> None:
        super().__init__(run)
        self._wrapper = Wrapper(run, "cargo")
        self._crates = [each for each in run.only or () if each.startswith("crate ")]
        # The number of test programs that have started and not ended. Above 1, a run is nested.
        self._depth = 0
        self._unfinished_test = ""
        self._failed: set[str] = set()
        self._output_of = ""
        self._output: list[str] = []
        self._errors: list[str] = []

    @classmethod
    def is_used_by(cls, project: Project) -> bool:
        return Cargo().is_used_by(project)

    def install(self) -> dict[str, str]:
        only = sorted(self.run.only or ())
        tests = [test_id for test_id in only if _TEST_ID.fullmatch(test_id)]
        # rustdoc splits its filters at spaces.
        doctests = [
            (found[2] or found[1]).split()[0] for found in map(_DOCTEST_ID.fullmatch, only) if found
        ]
        # No test has a crate's id as its name, so that filter builds the tests and runs none.
        builds = [crate.replace(" ", "=") for crate in self._crates]
        return self._wrapper.install({"tests": tests + builds, "doctests": doctests})

    def read_lines(self, lines: list[str]) -> None:
        if lines and self._wrapper.has_started():
            self.run.tally.note_runner()
            for line in lines:
                self._read(line)

    def _read(self, line: str) -> None:
        if _SUITE_START.fullmatch(line):
            self._depth += 1
            self._note_built()
        elif self._depth == 0:
            self._read_build(line)
        elif line.startswith("test result: "):
            self._depth -= 1
            if self._depth == 0:
                self._end_output()
        elif self._depth > 1:
            return
        elif "error: test failed, to rerun" in line and not self._output_of:
            # The test program crashed. With one thread, it has named the test that was running.
            self._read_tests(line)
            if self._unfinished_test:
                self._add(self._unfinished_test, "failed", "The test program crashed.")
                self._unfinished_test = ""
            self._depth = 0
        else:
            self._read_tests(line)

    def _read_build(self, line: str) -> None:
        if found := _BUILD_FAILURE.match(line):
            crate = f"crate {found[1]}"
            # Cargo prints this line for each target of the crate, and the errors only once.
            if self._errors or crate not in self._failed:
                places = (re.match(r"\s*--> (\S+?):\d", error) for error in self._errors)
                file = next((self._tracked(place[1]) for place in places if place), "")
                message = "\n".join(self._errors) or line
                self.run.tally.add(crate, "failed", message, file)
            self._failed.add(crate)
            self._errors = []
        elif re.match(r"\s+Finished |error: (doc)?test failed|error: \d+ targets? failed", line):
            self._errors = []
        elif (self._errors or line.startswith("error")) and len(self._errors) < _LINE_LIMIT:
            self._errors.append(line)

    def _note_built(self) -> None:
        project = self.run.project
        while self._crates:
            crate = self._crates.pop()
            declares = re.compile(rf"""name\s*=\s*["']{re.escape(crate.split()[-1])}["']""").search
            if any(declares(project.text(name)) for name in project.named("Cargo.toml")):
                self.run.tally.add(crate, "passed")

    def _read_tests(self, line: str) -> None:
        if found := _OUTPUT_START.fullmatch(line):
            self._end_output()
            self._output_of = _NAME_SUFFIX.sub("", found[1])
        elif line == "failures:":
            self._end_output()
        elif self._output_of:
            if line and not line.startswith("note: run with") and len(self._output) < _LINE_LIMIT:
                self._output.append(line)
        elif found := _RESULT.fullmatch(line):
            self._unfinished_test = _NAME_SUFFIX.sub("", found[1] or found[3])
            self._read_outcome(found[2] or found[4] or "")
        elif self._unfinished_test:
            # A test's own output can come between its name and its outcome.
            self._read_outcome(line)

    def _read_outcome(self, text: str) -> None:
        if outcome := _OUTCOMES.get(text.partition(", ")[0]):
            self._add(self._unfinished_test, outcome)
            self._unfinished_test = ""

    def _end_output(self) -> None:
        """Give a failed test its message, which Cargo prints after all the outcomes."""
        test_id, lines = self._output_of, self._output
        self._output_of, self._output = "", []
        start = next((i + 1 for i, line in enumerate(lines) if _PANIC.match(line)), 0)
        # With --show-output, Cargo also prints the output of the tests that passed.
        if test_id in self._failed:
            self._add(test_id, "failed", "\n".join(lines[start:] + lines[:start]))

    def _add(self, test_id: str, outcome: Outcome, message: str = "") -> None:
        if outcome == "failed":
            self._failed.add(test_id)
        if self.run.only is None or test_id in self.run.only:
            self.run.tally.add(test_id, outcome, message, self._file_of(test_id))

    def _tracked(self, name: str) -> str:
        return name if name in self.run.project.files else ""

    def _file_of(self, test_id: str) -> str:
        if found := _DOCTEST_ID.fullmatch(test_id):
            return self._tracked(found[1])
        files = self._test_files.get(self.plain_name(test_id) or "", [])
        return files[0] if len(files) == 1 else ""

    @cached_property
    def _test_files(self) -> dict[str, list[str]]:
        """The files that define a test function of each name."""
        files: dict[str, list[str]] = {}
        for file in self.run.project.files:
            if file.endswith(".rs"):
                for name in _TEST_FUNCTION.findall(self.run.project.text(file)):
                    files.setdefault(name, []).append(file)
        return files

    @staticmethod
    def plain_name(test_id: str) -> str | None:
        if found := _DOCTEST_ID.fullmatch(test_id):
            return (found[2] or found[1]).rpartition("::")[2]
        found = _TEST_ID.fullmatch(test_id)
        return found[1] if found else None
