"""`go test`. An id is a package and a top-level test: `example.com/shop/cart.TestTotal`.

Results come from the output. It names passed and skipped tests only with `-v` or `-json`, which
tests can notice, so a full run does not add them. Without them, each passed package is one result.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.go import Go
from coordinatord.toolchains.runners.base import GateRun, Outcome, Runner
from coordinatord.toolchains.runners.wrapper import Wrapper

_NAME = r"(?:Test|Example|Fuzz)\w*"
_ID = re.compile(rf"([^\s:]+?)\.({_NAME})")
_TEST_START = re.compile(rf"=== (?:RUN|CONT|NAME) +({_NAME})")
_TEST_END = re.compile(rf"--- (PASS|FAIL|SKIP): ({_NAME}) \(")
_PACKAGE_END = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")
_BUILD_START = re.compile(r"# (\S+)( \[\S+\])?")
_NOISE = re.compile(r"=== |\s*--- (PASS|SKIP)|(PASS|FAIL|exit status \d+)?$")
_OUTCOMES: dict[str, Outcome] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_LINE_LIMIT = 60


class _JsonLine(msgspec.Struct, rename="pascal"):
    package: str = ""
    output: str = ""


@dataclass
class _PackageOutput:
    """What a package has printed. Its name comes only on the last line."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    lines: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    current_test: str = ""


class GoTest(Runner):
    def __init__(self, run: GateRun) -> None:
        super().__init__(run)
        self._wrapper = Wrapper(run, "go")
        # With -json, the lines of several packages are mixed. Otherwise the only key is "".
        self._outputs: defaultdict[str, _PackageOutput] = defaultdict(_PackageOutput)
        self._build_errors: dict[str, list[str]] = {}
        self._building: list[str] | None = None
        self._names: dict[str, dict[str, str]] = {}

    @classmethod
    def is_used_by(cls, project: Project) -> bool:
        return Go().is_used_by(project)

    def install(self) -> dict[str, str]:
        tests: dict[str, list[str]] = {}
        for test_id in self.run.only or ():
            if test_id in self._packages:
                tests.setdefault(test_id, [])
            elif (found := _ID.fullmatch(test_id)) and found[1] in self._packages:
                tests.setdefault(found[1], []).append(found[2])
        return self._wrapper.install({"tests": tests, "known": list(self._packages)})

    @cached_property
    def _packages(self) -> dict[str, list[str]]:
        """The test files of each package in the project."""
        project = self.run.project
        modules = {
            posixpath.dirname(name): found[1]
            for name in project.named("go.mod")
            if (found := re.search(r'(?m)^module\s+"?([^\s"]+)', project.text(name)))
        }
        packages: dict[str, list[str]] = {}
        for name in project.files:
            if name.endswith(".go") and "/testdata/" not in f"/{name}":
                root = folder = posixpath.dirname(name)
                while root and root not in modules:
                    root = posixpath.dirname(root)
                if root in modules:
                    package = f"{modules[root]}/{folder[len(root) :].lstrip('/')}".rstrip("/")
                    files = packages.setdefault(package, [])
                    if name.endswith("_test.go"):
                        files.append(name)
        return packages

    def _tests_in(self, package: str) -> dict[str, str]:
        """Return the file of each test. Other names in the output come from nested runs."""
        if package not in self._names:
            self._names[package] = {
                name: file
                for file in self._packages[package]
                for name in re.findall(rf"(?m)^func ({_NAME})\(", self.run.project.text(file))
            }
        return self._names[package]

    def read_lines(self, lines: list[str]) -> None:
        if not lines or not self._wrapper.has_started():
            return
        self.run.tally.note_runner()
        for line in lines:
            try:
                is_json = line.startswith(('{"Time":', '{"ImportPath":'))
                event = msgspec.json.decode(line, type=_JsonLine) if is_json else None
            except (msgspec.DecodeError, UnicodeError):
                continue
            if event is None:
                self._read("", line)
            elif event.output:
                self._read(event.package, event.output.rstrip("\n"))
        self._report_early_failures()

    def _read(self, stream: str, line: str) -> None:
        output = self._outputs[stream]
        if found := _PACKAGE_END.match(line):
            self._building = None
            if found[2] in self._packages:
                self._finish(found[2], found[1] == "FAIL", found[3], self._outputs.pop(stream))
        elif found := _TEST_START.match(line):
            self._building, output.current_test = None, found[1]
        elif found := _TEST_END.match(line):
            self._building, output.current_test = None, found[2]
            if output.outcomes.get(found[2]) != "failed":
                output.outcomes[found[2]] = _OUTCOMES[found[1]]
        elif found := _BUILD_START.fullmatch(line):
            self._building = self._build_errors.setdefault(found[1].removesuffix("_test"), [])
        elif not _NOISE.match(line):
            if output.outcomes.get(output.current_test, "failed") != "failed":
                output.current_test = ""
            kept = output.lines[output.current_test] if self._building is None else self._building
            if len(kept) < _LINE_LIMIT:
                kept.append(line.strip())

    def _report_early_failures(self) -> None:
        """Report a failure before its package ends, if only one package has a test of that name."""
        for output in self._outputs.values():
            for name in (name for name, each in output.outcomes.items() if each == "failed"):
                homes = [package for package in self._packages if name in self._tests_in(package)]
                if len(homes) == 1:
                    self._add_test(homes[0], name, output)

    def _add_test(self, package: str, name: str, output: _PackageOutput) -> None:
        test_id = f"{package}.{name}"
        if self.run.only is None or test_id in self.run.only:
            message, file = _message(output.lines[name]), self._tests_in(package)[name]
            self.run.tally.add(test_id, output.outcomes[name], message, file)

    def _finish(self, package: str, has_failed: bool, remark: str, output: _PackageOutput) -> None:
        names = [name for name in output.outcomes if name in self._tests_in(package)]
        for name in names:
            self._add_test(package, name, output)
        if has_failed and all(output.outcomes[name] != "failed" for name in names):
            self.run.tally.add(package, "failed", self._package_error(package, remark, output))
        elif self.run.only is not None:
            if package in self.run.only:
                self.run.tally.add(package, "passed")
        elif not names and "[no test" not in remark and self._packages[package]:
            self.run.tally.add(package, "passed")

    def _package_error(self, package: str, remark: str, output: _PackageOutput) -> str:
        if "failed]" not in remark:
            return _message(output.lines[output.current_test]) or "The test program failed."
        # The error may be in a package that this one imports.
        others = [line for lines in self._build_errors.values() for line in lines]
        return "\n".join(self._build_errors.get(package) or others) or remark

    @staticmethod
    def plain_name(test_id: str) -> str | None:
        found = _ID.fullmatch(test_id)
        return found[2] if found else None


def _message(lines: list[str]) -> str:
    """Join a test's output, with the names of its failed subtests last."""
    return "\n".join(sorted(lines, key=lambda line: line.startswith("--- FAIL")))
