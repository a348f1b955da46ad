"""Follows a shell command into the scripts, package scripts and make rules that it runs."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import dropwhile, pairwise
from typing import NamedTuple

from coordinatord import toolchains
from coordinatord.toolchains.base import (
    EVERY_FILE,
    FROM_TOP,
    CommandPart,
    Invocation,
    Project,
    Words,
)

__all__ = [
    "CommandPart",
    "Reach",
    "Unread",
    "is_test_file",
    "parts_of",
    "reach_of",
    "simple_commands",
]

MAX_PARTS = 200
_SHELLS = ("sh", "bash", "dash", "zsh", ".", "source")
_KEYWORDS = ("if", "then", "else", "elif", "do", "while", "!", "{")
# Each of these runs the command that follows its own options.
_WRAPPERS = ("command", "env", "exec", "nice", "nohup", "stdbuf", "time", "timeout", "xvfb-run")
_WRAPPERS_OWN_WORD = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?|KILL|TERM|INT")
_OWN_FOLDER = re.compile(r"""\$\(dirname (-- )?"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?"?\)|\$\{0%/\*\}""")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_SOURCING = re.compile(r"(?m)^\s*(\.|source) .*")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")
# Running one of these is running tests, and adding a test to it must not be held.
_TEST_FILE = re.compile(r"(^|/)(tests?|spec|__tests__)/|(^|[/._-])(tests?|spec)[._-][^/]*\Z")
_TEST_LAUNCHER = re.compile(r"(^|/)(bin|ci|scripts?|tools)/[^/]*\Z|(^|/)run[^/]*\Z")


class Unread(Exception):
    """The caller has to read this file, and then ask again."""

    def __init__(self, path: str) -> None:
        self.path = path


def parts_of(commands: Iterable[str], files: Mapping[str, str | None]) -> dict[CommandPart, str]:
    """Return the text of all that the commands run. `files` has None for a missing one."""
    follower = _Follower(files)
    for command in commands:
        follower.follow_script(command, "")
    return follower.parts


class Reach(NamedTuple):
    """All that a script runs, through every level that can be read."""

    commands: list[Words]
    parts: dict[CommandPart, str]
    is_complete: bool
    """False if there were too many parts to follow."""


def reach_of(script: str, project: Project, folder: str = "") -> Reach:
    files: dict[str, str | None] = {EVERY_FILE: "\0".join(project.files)}
    while True:
        follower = _Follower(files)
        try:
            follower.follow_script(script, folder)
        except Unread as unread:
            files[unread.path] = project.text(unread.path) if unread.path in project.files else None
        else:
            return Reach(follower.commands, follower.parts, len(follower.parts) < MAX_PARTS)


class _Follower:
    def __init__(self, files: Mapping[str, str | None]) -> None:
        self._files = files
        self.parts: dict[CommandPart, str] = {}
        self.commands: list[Words] = []

    def _read(self, path: str) -> str | None:
        if path.startswith(("/", "..")) or "$" in path or len(self._files) > 5 * MAX_PARTS:
            return None
        if path not in self._files:
            raise Unread(path)
        return self._files[path]

    def follow_script(self, script: str, folder: str) -> None:
        for words in simple_commands(script):
            if words[0] == "cd":
                # A computed folder is most often the top of the repository.
                is_computed = len(words) < 2 or "$" in words[1]
                folder = "" if is_computed else _joined(folder, words[1])
            else:
                self._follow_command(words, folder)

    def _follow_command(self, words: list[str], folder: str) -> None:
        self.commands.append(words)
        program = words[0]
        # A shell's -o takes a value, as in `bash -euo pipefail`.
        operands = [
            word
            for before, word in pairwise(words)
            if not (word.startswith("-") or re.fullmatch(r"-\w*o", before))
        ]
        if program in _SHELLS and operands:
            if any(re.fullmatch(r"-\w*c", word) for word in words):
                self.follow_script(operands[0], folder)
            else:
                self._follow_file(_joined(folder, operands[0]), folder, is_shell=True)
            return
        if "/" in program:
            self._follow_file(_joined(folder, program), folder, is_shell=False)
        invocation = Invocation(words, folder, self._read)
        for toolchain in toolchains.ALL:
            for step in toolchain.follow(invocation):
                if step.file:
                    self._follow_file(_joined(step.folder, step.file), step.folder, is_shell=False)
                if not step.part or self._add(step.part, step.text):
                    self.follow_script(step.script, step.folder)

    def _follow_file(self, path: str, folder: str, is_shell: bool) -> None:
        if (text := self._read(path)) is None:
            return
        is_shell = is_shell or bool(_SHELL_SCRIPT.match(text))
        is_test = is_test_file(path)
        if is_test and not is_shell:
            return
        if self._add(CommandPart(path), text) and is_shell:
            # What a test sources is the code that it tests.
            script = _SOURCING.sub("", text) if is_test else text
            own_folder = f"{FROM_TOP}{posixpath.dirname(path)}"
            self.follow_script(_OWN_FOLDER.sub(lambda _: own_folder, script), folder)

    def _add(self, part: CommandPart, text: str) -> bool:
        """Return whether the part is new, and so has yet to be followed."""
        if part in self.parts or len(self.parts) >= MAX_PARTS:
            return False
        self.parts[part] = text.replace("\r\n", "\n")
        return True


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path)) and not _TEST_LAUNCHER.search(path)


def _joined(folder: str, path: str) -> str:
    if path.startswith(FROM_TOP):
        folder, path = "", f"./{path.removeprefix(FROM_TOP)}"
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


def simple_commands(script: str) -> Iterator[list[str]]:
    """Split a script roughly into its commands, without variables and wrappers such as `env`."""
    for line in re.sub(r"\d?>&\d", "", script.replace("\\\n", " ")).splitlines():
        words: list[str] = []
        for token in (*_tokens(line), ";"):
            for substitution in _SUBSTITUTION.findall(token):
                yield from simple_commands("".join(substitution))
            if token and not token.strip(";&|()"):
                while words and words[0] in _WRAPPERS:
                    words = list(dropwhile(_WRAPPERS_OWN_WORD.fullmatch, words[1:]))
                if words:
                    yield words
                words = []
            elif words or not (token in _KEYWORDS or re.match(r"\w+=", token)):
                words.append(token)


def _tokens(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    try:
        return [*lexer]
    except ValueError:  # A quotation goes on in the next line.
        return _tokens(re.sub(r"""["'\\]""", "", line))
