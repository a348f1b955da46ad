"""Guesses which files are generated, and by what. Only a rehearsal can confirm a guess."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from coordinatord import toolchains
from coordinatord.toolchains.base import GENERATOR_NAME, Project
from coordinatord.toolchains.commands import reach_of
from coordinatord.toolchains.proposal import kinds
from coordinatord.toolchains.proposal.checks import Script

MAX_GUESSES_PER_FILE = 3
# Files that people edit have merge drivers too. A generated one may be a little out of date.
LEAST_KEPT_WITH_DRIVER = 0.9
_MARK = re.compile(r"linguist-generated(=true)?|merge=(?!(union|text|binary)\Z).+")
_HEADER = re.compile(rb"(?i)@generated|generated.{0,200}do not (edit|modify)", re.DOTALL)
_HEADER_BYTES = 400
_INTERPRETERS = {".js": "node", ".mjs": "node", ".cjs": "node", ".py": "python3", ".sh": "bash"}
_FOREIGN = ("**/vendor/**", "**/node_modules/**", "**/testdata/**", "**/fixtures/**")


class Guess(NamedTuple):
    paths: tuple[str, ...]
    """Patterns, as in coordinator.toml."""
    generators: Sequence[Script]
    is_marked: bool
    """Whether the project has marked the files, so that leaving them out needs a word."""
    least_kept: float
    """The share of their lines that a generator must reproduce. The queue drops an agent's edits
    to a generated file, so a script that only writes a default must not pass for its generator."""


def guess_generated(
    project: Project, checks: Sequence[Script], excluded: Collection[str]
) -> Iterator[Guess]:
    foreign = {*project.matching(*_FOREIGN), *excluded}
    own = {name for name in project.files if not (name in foreign or toolchains.is_lock_file(name))}
    marked = {each: kept for each, kept in _marked(project) if own & {*project.matching(each)}}
    rest = sorted(own - {*project.matching(*marked)})
    with_header = tuple(name for name in rest if _HEADER.search(_start(project, name)))
    groups = [(pattern,) for pattern in marked] + ([with_header] if with_header else [])
    scripts = _safe(project, _script_commands(project)) if groups else []
    tasks = _safe(project, _task_commands(project)) if groups else []
    for paths in groups:
        files = project.matching(*paths)
        naming = [each for each in (*scripts, *tasks) if _names_any(each, files)]
        # A name in quotes is used by the code, and is not only in a comment.
        naming.sort(key=lambda each: not _names_any(each, [f"{name}'" for name in files]))
        general = [each for each in tasks if each not in naming and "build" not in each.text]
        yield Guess(
            paths, [*naming, *general][:MAX_GUESSES_PER_FILE], True, marked.get(paths[0], 0)
        )
    # CI often runs a generator with --check, to see that what it writes is up to date.
    checked = [
        shlex.join(word for word in words if word != "--check")
        for check in checks
        for words in check.reach.commands
        if "--check" in words and not check.folder and GENERATOR_NAME.search(" ".join(words))
    ]
    for script in _safe(project, checked):
        text, read = "\n".join(script.reach.parts.values()), {p.file for p in script.reach.parts}
        named = {posixpath.basename(each) for each in re.findall(r"""["']([\w./-]+)["']""", text)}
        outputs = sorted({*project.named(*named)} & {*rest} - read - {*with_header})
        # Source files that it names are most likely what it imports.
        outputs.sort(key=lambda name: posixpath.splitext(name)[1] in _INTERPRETERS)
        for name in outputs[:MAX_GUESSES_PER_FILE]:
            yield Guess((name,), [script], is_marked=False, least_kept=1)


def _start(project: Project, name: str) -> bytes:
    if not (path := project.folder / name).is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _marked(project: Project) -> Iterator[tuple[str, float]]:
    """Yield the patterns that .gitattributes marks as generated, or gives a merge driver."""
    for file in project.named(".gitattributes"):
        for pattern, *attributes in filter(None, map(str.split, project.text(file).splitlines())):
            if not pattern.startswith("#") and any(map(_MARK.fullmatch, attributes)):
                anywhere = "" if "/" in pattern else "**/"
                path = posixpath.join(posixpath.dirname(file), anywhere + pattern.lstrip("/"))
                is_declared = {"linguist-generated", "linguist-generated=true"} & {*attributes}
                yield path, 0 if is_declared else LEAST_KEPT_WITH_DRIVER


def _script_commands(project: Project) -> list[str]:
    return [
        shlex.join([interpreter, name])
        for name in sorted(project.files)
        if (interpreter := _INTERPRETERS.get(posixpath.splitext(name)[1]))
        if name.count("/") <= 1 and GENERATOR_NAME.search(posixpath.basename(name))
        if not re.search(r"(?i)test|spec", name)
    ]


def _task_commands(project: Project) -> list[str]:
    by_language: dict[object, list[str]] = {}
    for toolchain in toolchains.used_by(project):
        if commands := list(toolchain.generate_commands(project)):
            by_language.setdefault(toolchain.language or toolchain, commands)
    return [command for commands in by_language.values() for command in commands]


def _safe(project: Project, commands: Sequence[str]) -> list[Script]:
    scripts = (Script(text, reach_of(text, project)) for text in dict.fromkeys(commands))
    return [script for script in scripts if not kinds.obstacle_in(script.reach)]


def _names_any(script: Script, files: Sequence[str]) -> bool:
    """Say whether a script mentions one of the files."""
    text = "\n".join(script.reach.parts.values()).replace('"', "'")
    return any(posixpath.basename(name) in text for name in files)
