"""Proposes a set-up and gates from what a project says about itself. It runs nothing."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from coordinatord import toolchains
from coordinatord.toolchains.base import Installation, Project, Toolchain
from coordinatord.toolchains.commands import reach_of
from coordinatord.toolchains.pip import ACTIVATE
from coordinatord.toolchains.proposal import kinds
from coordinatord.toolchains.proposal.checks import CiChecks, LeftOut, Script
from coordinatord.toolchains.proposal.generators import guess_generated
from coordinatord.toolchains.proposal.workflows import Obstacle

TESTS = "tests"


class Choice(NamedTuple):
    """One gate, with the scripts that could serve as it, the best first."""

    name: str
    scripts: Sequence[Script]


class SetUpPlan(NamedTuple):
    """One way to install all that the gates need."""

    installations: Mapping[tuple[str, str], Installation]
    """By folder and language."""

    @property
    def command(self) -> str | None:
        commands = []
        for (folder, _), installation in self.installations.items():
            if installation.command and folder:
                back = "/".join(".." for _ in folder.split("/"))
                commands += [f"cd {shlex.quote(folder)}", installation.command, f"cd {back}"]
            elif installation.command:
                commands.append(installation.command)
        return " && ".join(commands) or None

    @property
    def drawbacks(self) -> list[str]:
        return [each.drawback for each in self.installations.values() if each.drawback]

    def command_for(self, script: Script) -> str:
        """Return the command that runs a script in its folder, with what was installed."""
        text, languages = script.text, script.languages
        steps = [f"cd {shlex.quote(script.folder)}"] if script.folder else []
        for (folder, language), (_, prefix, _) in self.installations.items():
            if not prefix or language not in languages or folder not in ("", script.folder):
                continue
            if prefix == ACTIVATE or re.search(r"[\n;&|]|^\w+=", text):
                # Activating works for any script, where `uv run` takes only one command.
                steps.insert(len(steps) if folder else 0, ACTIVATE.removesuffix(" && "))
            elif text.split()[0] != prefix.split()[0]:
                text = prefix + text
        if script.variables:
            pairs = (f"{name}={shlex.quote(value)}" for name, value in script.variables.items())
            steps.append(" ".join(["export", *pairs]))
        return ("\n" if "\n" in text else " && ").join([*steps, text])


class Proposal:
    """Owns what was read from one project. `gate` is the operator's own command, if any."""

    def __init__(
        self,
        project: Project,
        branch: str,
        gate: str | None,
        no_gate: bool,
        not_generated: Collection[str],
    ) -> None:
        self._project, self._ci = project, CiChecks(project, branch)
        self._used = toolchains.used_by(project)
        self.is_given = bool(gate or no_gate)
        self.left_out: list[LeftOut] = [] if self.is_given else [*self._ci.left_out]
        self.unsafe_tests: Obstacle | None = None
        """Why the tests, although proposed, must not be run without being asked."""
        if self.is_given:
            self.test_scripts = [self._script(gate)] if gate else []
            self.choices = [Choice(TESTS, self.test_scripts)] if gate else []
        else:
            self.test_scripts = self._test_scripts()
            self.choices = self._choices()
        self.guesses = list(guess_generated(project, self._ci.checks, not_generated))

    def _script(self, text: str) -> Script:
        return Script(text, reach_of(text, self._project))

    def lacks_preparation(self, script: Script) -> bool:
        """Say whether CI does something before this script that is not done here."""
        return script.origin in self._ci.unprepared_jobs

    def _choices(self) -> list[Choice]:
        tests, checks = self.test_scripts, self._ci.checks
        if not (tests or checks):
            return []  # A check of migrations alone would let all other work land untested.
        main_job = next((each.origin for each in tests if each.origin), None)
        in_main_job = [each for each in checks if each.origin == main_job]
        # What CI does before its tests may build what they need.
        first = next((n for n, each in enumerate(in_main_job) if each in tests), 0)
        choices = [Choice(each.name, [each]) for each in in_main_job[:first]]
        choices += [Choice(TESTS, tests)] if tests else []
        for toolchain in self._used:
            for name, commands in toolchain.extra_checks(self._project).items():
                choices.append(Choice(name, [*map(self._script, commands)]))
        others = [each for each in checks if each not in (*tests, *in_main_job[:first])]
        return choices + [Choice(each.name, [each]) for each in others]

    def _test_scripts(self) -> list[Script]:
        """Return the ways to run the main tests: as CI does, then as is customary."""
        found = [each for each in self._ci.checks if each.is_test]
        # Another job with the same runner is the same suite in another environment.
        scripts = found[:1] + [
            each
            for each in found[1:]
            if each.origin != found[0].origin
            if (each.folder, each.runners) == (found[0].folder, found[0].runners)
        ]
        # A customary command runs all tests, also those for which CI has a service or secrets.
        in_ci_needs = self._ci.test_obstacles & {Obstacle.SECRETS, Obstacle.SERVICES}
        shared = next((each for each in Obstacle if each in in_ci_needs), None)
        unsafe = []
        for script in self._customary_tests():
            if any(each.text == script.text for each in found):
                continue
            obstacle = kinds.obstacle_in(script.reach) or shared
            if script.never_fails:
                self.left_out.append(script.left_out(f"it {Obstacle.NEVER_FAILS.value}"))
            elif obstacle and obstacle is not Obstacle.UNSTEADY:
                unsafe.append((script, obstacle))
            else:
                scripts.append(script)
        for script, obstacle in unsafe:
            if scripts or obstacle is Obstacle.SHIPS:
                self.left_out.append(script.left_out(f"it {obstacle.value}"))
            else:
                scripts, self.unsafe_tests = [script], obstacle
        # pytest runs unittest's tests too, and can rerun only those that failed.
        return sorted(scripts, key=lambda script: script.runners == {"unittest"})

    def _customary_tests(self) -> list[Script]:
        by_language: dict[object, str] = {}
        for toolchain in self._used:
            if command := toolchain.test_command(self._project):
                by_language.setdefault(toolchain.language or toolchain, command)
        return [*map(self._script, by_language.values())]

    def set_up_plans(self) -> list[SetUpPlan]:
        """Return the ways to install what the scripts need, the best first."""
        scripts = [script for choice in self.choices for script in choice.scripts[:1]]
        scripts += self._customary_tests() if self.is_given else []
        scripts += [script for guess in self.guesses for script in guess.generators]
        ways = dict(self._installations(scripts))
        plans = [
            SetUpPlan({key: each[min(rank, len(each) - 1)] for key, each in ways.items()})
            for rank in range(max(map(len, ways.values()), default=1))
        ]
        return list({plan.command: plan for plan in plans}.values())

    def _installations(
        self, scripts: Sequence[Script]
    ) -> Iterator[tuple[tuple[str, str], Sequence[Installation]]]:
        needed = {(each.folder, name) for each in scripts for name in each.languages}
        # A command that cannot be followed may use any program in node_modules.
        if not needed:
            needed |= {("", "JavaScript")}
        for folder, language in sorted(needed):
            # A member of a workspace is installed from the top.
            is_own = folder in self._ci.installs_in or not self._ways("", language)
            place = folder if is_own and self._ways(folder, language) else ""
            if ways := self._ways(place, language):
                yield (place, language), ways

    def _ways(self, folder: str, language: str) -> Sequence[Installation]:
        project, in_ci = self._project.inside(folder), self._ci.commands[folder]
        for toolchain in toolchains.used_by(project):
            if toolchain.language == language and (ways := toolchain.installations(project, in_ci)):
                if self._has_unsafe_hooks(toolchain, project, folder):
                    ways = [toolchain.without_install_hooks(each, project) for each in ways]
                if self.is_given:
                    # The operator's command is kept as it is, so it activates no virtualenv.
                    return [each._replace(prefix="") for each in ways if each.prefix != ACTIVATE]
                return ways
        return ()

    def _has_unsafe_hooks(self, toolchain: Toolchain, project: Project, folder: str) -> bool:
        """An install script may, for example, migrate a database."""
        hooks = "\n".join(toolchain.install_hooks(project))
        obstacle = kinds.obstacle_in(reach_of(hooks, self._project, folder))
        if obstacle not in (Obstacle.SHIPS, Obstacle.SERVICES):
            return False
        left_out = LeftOut(hooks, "install scripts", f"it {obstacle.value}")
        self.left_out += [] if left_out in self.left_out else [left_out]
        return True
