"""Make, and just, whose files have the same shape: rules with prerequisites and recipes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from coordinatord.toolchains.base import (
    FROM_TOP,
    GENERATOR_NAME,
    CommandPart,
    Invocation,
    NextLevel,
    Project,
    Toolchain,
)

_FILE_NAMES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_VALUED_OPTIONS = ("-C", "--directory", "-f", "--file")
_RULE = re.compile(r"(?m)^([^\s#:=][^#:=\n]*?)\s*::?(?!=)([^\n]*)((?:\n(?:[ \t].*|#.*|(?=\n)))*)")
_REFERENCE = re.compile(r"\$[({](\w+)[)}]|\{\{\s*(\w+)\s*\}\}")
_INCLUDE = re.compile(r"(?m)^[-s]?include +([^#\n]+)")
_FILE_NAME = re.compile(r"(?<!\S)[\w/.-]+\.[a-z]{1,4}(?!\S)")
# These change how every recipe runs.
_GLOBAL_SETTINGS = re.compile(r"(?m)^(?:\.IGNORE|\.SHELLFLAGS|MAKEFLAGS|SHELL)\b.*")


class Make(Toolchain):
    def is_used_by(self, project: Project) -> bool:
        return "Makefile" in project.files

    def test_command(self, project: Project) -> str | None:
        goals = _goals(project)
        return next((f"make {goal}" for goal in ("test", "check") if goal in goals), None)

    def generate_commands(self, project: Project) -> list[str]:
        return [f"make {goal}" for goal in _goals(project) if GENERATOR_NAME.search(goal)]

    def follow(self, invocation: Invocation) -> Iterator[NextLevel]:
        if invocation.program not in _FILE_NAMES:
            return
        folder = posixpath.join(invocation.folder, invocation.option("-C", "--directory") or "")
        given = invocation.option("-f", "--file")
        for name in [given] if given else _FILE_NAMES[invocation.program]:
            file = posixpath.normpath(posixpath.join(folder, name))
            if (text := invocation.read(file)) is not None:
                goals = [word for word in invocation.operands(*_VALUED_OPTIONS) if "=" not in word]
                for included in " ".join(_INCLUDE.findall(text)).split():
                    path = posixpath.normpath(posixpath.join(folder, included))
                    text += f"\n{invocation.read(path) or ''}"
                yield from _rules_for(
                    goals, file, text.replace("\r\n", "\n").replace("\\\n", " "), folder
                )
                return


def _goals(project: Project) -> list[str]:
    return re.findall(r"(?m)^(\w[\w-]*) *:(?!=)", project.text("Makefile"))


def _rules_for(goals: list[str], file: str, text: str, folder: str) -> Iterator[NextLevel]:
    rules: dict[str, list[tuple[str, str]]] = {}
    for targets, prerequisites, recipe in _RULE.findall(text):
        for target in targets.split():
            rules.setdefault(target, []).append((prerequisites.partition("#")[0], recipe))
    yield NextLevel(
        folder, part=CommandPart(file, "the settings"), text=repr(_GLOBAL_SETTINGS.findall(text))
    )
    pending = goals or [target for target in rules if not target.startswith(".")][:1]
    seen = set()
    while pending:
        if (target := pending.pop()) in seen or target not in rules:
            continue
        seen.add(target)
        needed = " ".join(prerequisites for prerequisites, _ in rules[target])
        lines = (line.strip() for _, recipe in rules[target] for line in recipe.split("\n"))
        recipe = "\n".join(line for line in lines if line and line[0] != "#")
        # A source file among the prerequisites is not part of what the rule does.
        other_rules = [word for word in _expanded(needed, text).split() if word in rules]
        pending += other_rules
        part = CommandPart(file, f"the rule {target}")
        # Each line of a recipe starts in the file's own folder.
        script = re.sub(
            r"(?m)^[@+-]*", lambda _: f"cd {FROM_TOP}{folder}; ", _expanded(recipe, text)
        )
        # A variable that lists sources or tests gains one with every new file.
        compared = _expanded(recipe, _FILE_NAME.sub("", text)).split()
        yield NextLevel(folder, script, part=part, text=repr((other_rules, compared)))


def _expanded(recipe: str, text: str, depth: int = 3) -> str:
    def value(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if name == "MAKE":
            return "make"
        values = re.findall(rf"(?m)^(?:export |override )?{name}\s*[:?+]*=\s*(.*)", text)
        return _expanded(" ".join(values), text, depth - 1) if values and depth else reference[0]

    return _REFERENCE.sub(value, recipe)
