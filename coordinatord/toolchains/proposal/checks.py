"""Picks the checks out of the steps that a project's CI runs."""

from __future__ import annotations

import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinatord import toolchains
from coordinatord.toolchains.base import Project, Words
from coordinatord.toolchains.commands import Reach, reach_of, simple_commands
from coordinatord.toolchains.proposal import kinds
from coordinatord.toolchains.proposal.kinds import CommandKind
from coordinatord.toolchains.proposal.workflows import CiStep, Obstacle, read_steps

# With one of these, a line of a script depends on the lines before it.
_KEEPS_STATE = re.compile(r"(?m)^\s*((if|for|while|case|cd|export)\b|\w+=(\S*$|.*[$`]))|<<|[{(|&]$")
_TALKS_TO_CI = re.compile(r"\Aecho .*\$\{?GITHUB_(OUTPUT|STEP_SUMMARY).*\Z")
_SETS_UP_SHELL = re.compile(r"set -.*|(\.|source) \S+/activate|#.*|")


class LeftOut(NamedTuple):
    command: str
    origin: str
    reason: str


@dataclass(frozen=True)
class Script:
    """A command that could be a gate or a generator."""

    text: str
    reach: Reach
    origin: str = ""
    """The job of CI that runs it, if one does."""
    folder: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def runners(self) -> frozenset[str]:
        return frozenset(filter(None, map(kinds.test_runner, self.reach.commands)))

    @property
    def own_kinds(self) -> set[CommandKind]:
        return set(map(kinds.kind_of, simple_commands(self.text)))

    @property
    def is_test(self) -> bool:
        return bool(self.runners) or CommandKind.TEST in self.own_kinds

    @property
    def is_check(self) -> bool:
        return not self.own_kinds.isdisjoint((CommandKind.TEST, CommandKind.CHECK))

    @property
    def never_fails(self) -> bool:
        return kinds.never_fails(self.text, self.reach)

    @property
    def languages(self) -> set[str]:
        """The languages whose dependencies it needs installed."""
        programs = {words[0].rpartition("/")[2] for words in self.reach.commands}
        return {
            toolchain.language
            for toolchain in toolchains.ALL
            if toolchain.programs and any(re.fullmatch(toolchain.programs, p) for p in programs)
        }

    @property
    def name(self) -> str:
        """A short name for a gate that runs it."""
        commands = simple_commands(self.text)
        main = next(
            each
            for each in commands
            if kinds.kind_of(each) in (CommandKind.TEST, CommandKind.CHECK)
        )
        command = kinds.launched(main)
        name = "-".join(kinds.task_names(command)) or command.program
        if name == "check":
            name = f"{command.program}-check"
        elif command.words[1:2] == ["format"] and name != "format":
            name += "-format"
        return re.sub(r"\W+", "-", re.sub(r"\.\w+\Z", "", name)).strip("-")

    def left_out(self, reason: str) -> LeftOut:
        return LeftOut(self.text, self.origin, reason)


class CiChecks:
    """What a project's CI runs on a change, sorted into what can run here and what cannot."""

    def __init__(self, project: Project, branch: str) -> None:
        self._project = project
        self.checks: list[Script] = []
        self.left_out: list[LeftOut] = []
        self._checks_left_out = 0
        self.commands: defaultdict[str, list[Words]] = defaultdict(list)
        """By folder, the commands of the jobs that test or check. They show what to install."""
        self.installs_in: set[str] = set()
        """The folders in which CI installs dependencies."""
        self.unprepared_jobs: set[str] = set()
        """The jobs whose checks come after a step that is left out, and may need it."""
        self.test_obstacles: set[Obstacle] = set()
        jobs = defaultdict(list)
        for step in read_steps(project, branch):
            jobs[step.job].append(step)
        for steps in jobs.values():
            self._read_job(steps)

    def _read_job(self, steps: list[CiStep]) -> None:
        commands: list[tuple[str, Words]] = []
        installed: set[str] = set()
        has_checks = has_gap = False
        for step, script in self._scripts(steps):
            own_kinds = script.own_kinds - {CommandKind.HARMLESS}
            obstacle = step.obstacle or self._obstacle(script)
            only_installs = own_kinds == {CommandKind.INSTALL} and not step.obstacle
            if only_installs or not obstacle:
                commands += [(step.folder, words) for words in script.reach.commands]
            if only_installs:
                self.installs_in.add(step.folder)
                installed |= script.languages
            has_gap |= _asks_for_missing_program(script.text)
            if own_kinds <= {CommandKind.INSTALL} or _TALKS_TO_CI.search(script.text):
                continue
            has_checks |= obstacle in (None, Obstacle.ENVIRONMENTS)
            if obstacle:
                has_gap |= obstacle is not Obstacle.NEVER_FAILS
                self._leave_out(script, obstacle)
                continue
            if has_gap or installed - script.languages:
                self.unprepared_jobs.add(step.job)
            if not any((e.text, e.folder) == (script.text, step.folder) for e in self.checks):
                self.checks.append(script)
        for folder, words in commands if has_checks else ():
            self.commands[folder].append(words)

    def _scripts(self, steps: list[CiStep]) -> Iterator[tuple[CiStep, Script]]:
        for step in steps:
            for text in _pieces(step.script):
                reach = reach_of(text, self._project, step.folder)
                yield step, Script(text, reach, step.job, step.folder, step.variables)

    def _leave_out(self, script: Script, obstacle: Obstacle) -> None:
        if script.is_test:
            self.test_obstacles.add(obstacle)
        if all(each.command != script.text for each in self.left_out):
            # The checks are listed first, since a reader misses those most.
            position = self._checks_left_out if script.is_check else len(self.left_out)
            self.left_out.insert(position, script.left_out(f"it {obstacle.value}"))
            self._checks_left_out += script.is_check

    def _obstacle(self, script: Script) -> Obstacle | None:
        if obstacle := kinds.obstacle_in(script.reach):
            return obstacle
        known = {"PWD", "HOME", "PATH", *script.variables, *re.findall(r"(\w+)=", script.text)}
        is_unset = set(re.findall(r"\$\{?([A-Z]\w+)", script.text)) - known
        if is_unset or "${{" in script.text or not self._project.inside(script.folder).files:
            return Obstacle.CI_ONLY
        if any(re.search(r"\w://", value) for value in script.variables.values()):
            return Obstacle.SERVICES
        if CommandKind.UNKNOWN in script.own_kinds:
            return Obstacle.UNKNOWN
        return Obstacle.NEVER_FAILS if script.is_check and script.never_fails else None


def _asks_for_missing_program(script: str) -> bool:
    """CI often shows that a program is there, which its machine has and this one may lack."""
    asked = re.fullmatch(r"([\w-]+) --version", script)
    return bool(asked and not shutil.which(asked[1]))


def _pieces(script: str) -> Iterator[str]:
    """Split a step into the lines that can run alone. The set-up replaces those that install."""
    lines = [line.strip() for line in re.sub(r"\s*\\\r?\n\s*", " ", script).splitlines()]
    lines = [line for line in lines if not _SETS_UP_SHELL.fullmatch(line)]
    installs = [line for line in lines if _only_installs(line)]
    rest = [line for line in lines if line not in installs]
    yield from installs
    if _KEEPS_STATE.search("\n".join(rest)) or not all(map(_is_whole, rest)):
        yield "\n".join(rest)
    else:
        yield from rest


def _only_installs(line: str) -> bool:
    found = set(map(kinds.kind_of, simple_commands(line)))
    is_block = line.startswith("if ") and not line.endswith("fi")
    return found - {CommandKind.HARMLESS} == {CommandKind.INSTALL} and not (
        is_block or line.startswith("cd ")
    )


def _is_whole(line: str) -> bool:
    try:
        shlex.split(line, comments=True)
    except ValueError:
        return False
    return True
