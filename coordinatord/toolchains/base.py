"""The interface that every toolchain offers, and the view of a project that it is given."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, NamedTuple

from coordinatord.system.patterns import matcher
from coordinatord.system.processes import Finished

RunProgram = Callable[[Sequence[str], Path], Awaitable[Finished]]
"""Runs a program in a folder."""


@dataclass(frozen=True)
class Project:
    """The tracked files of a checkout."""

    folder: Path
    files: Collection[str]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.files:
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found

    def named(self, *names: str) -> list[str]:
        """Return the files that have one of these names, in any folder."""
        return [path for name in names for path in self._by_name.get(name, ())]

    def matching(self, *patterns: str) -> list[str]:
        return list(filter(matcher(patterns), self.files))

    def has_suffix(self, suffix: str) -> bool:
        return any(name.endswith(suffix) for name in self._by_name)

    def content(self, name: str) -> bytes:
        path = self.folder / name
        return path.read_bytes() if name in self.files and path.is_file() else b""

    def text(self, name: str) -> str:
        return self.content(name).decode("utf-8-sig", errors="replace")

    def fingerprints(self, names: Iterable[str]) -> set[str]:
        """Return, for each file, a text that changes when the file does."""
        return {f"{name} {hashlib.sha256(self.content(name)).hexdigest()}" for name in names}


class Commands(NamedTuple):
    test: str | None = None
    setup: str | None = None


class LockVersions(NamedTuple):
    """A conflicting lock file. `base` is empty if both sides created it."""

    base: bytes
    ours: bytes
    theirs: bytes


class CommandPart(NamedTuple):
    """A file that a command runs, or one named piece of it, such as a rule of a Makefile."""

    file: str
    piece: str = ""

    def __str__(self) -> str:
        return f"{self.piece} in {self.file}" if self.piece else self.file


class Invocation(NamedTuple):
    """One simple command, with a way to read the project's files."""

    words: Sequence[str]
    folder: str
    read: Callable[[str], str | None]

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]

    def option(self, *names: str) -> str | None:
        """Return the value of an option that is given as `NAME VALUE` or `NAME=VALUE`."""
        pieces = [piece for word in self.words for piece in word.split("=", 1)]
        return next((value for name, value in pairwise(pieces) if name in names), None)

    def operands(self, *valued_options: str) -> list[str]:
        words = pairwise(self.words)
        return [w for before, w in words if not w.startswith("-") and before not in valued_options]


class NextLevel(NamedTuple):
    """Something that a command runs in its turn: a shell script, a file, or both and a part."""

    folder: str
    script: str = ""
    file: str = ""
    part: CommandPart | None = None
    text: str = ""
    """The part's definition."""


class Site(NamedTuple):
    """A checkout of a task or of the daemon, in which commands are to run."""

    project: Project
    tools: Path
    """A folder of its own, outside its files, for what a toolchain installs."""
    operator_checkout: Path


@dataclass
class Isolation:
    """What keeps commands in one checkout from using or changing another's installation."""

    variables: dict[str, str | None] = field(default_factory=dict)
    """None removes a variable."""
    program_folders: list[Path] = field(default_factory=list)
    """Folders to put first on PATH."""


class Toolchain:
    """What is known about one language or package manager. Each default is the safe answer."""

    runtimes: ClassVar[tuple[str, ...]] = ()
    """The programs whose upgrade can change the result of a set-up or a gate."""
    search_paths: ClassVar[tuple[str, ...]] = ()
    """The variables that list folders to import code from."""
    install_markers: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for files that only an installer writes. Group 1 is its whole folder."""
    installed_caches: ClassVar[tuple[str, ...]] = ()
    """Patterns of caches that are safe to keep for as long as the set-up's result is kept."""
    lock_files: ClassVar[tuple[str, ...]] = ()
    """The base names of the lock files that `merge_lock_file` can merge."""

    def is_used_by(self, project: Project) -> bool:
        raise NotImplementedError

    def commands(self, project: Project) -> Commands:
        """Propose how to test the project, and how to set up a new checkout of it."""
        return Commands()

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        """Describe all that one step of a set-up reads in the project, or return None if unknown.

        Two projects with equal descriptions get the same result from the step.
        """
        return None

    def follow(self, invocation: Invocation) -> Iterable[NextLevel]:
        """If the command is one of this toolchain's, say what it runs in the project."""
        return ()

    def caches(self, project: Project) -> Sequence[str]:
        """Return patterns of caches that cannot change a verdict, whichever run left them."""
        return ()

    def machine_state(self) -> object:
        """Return a value that changes when the installed packages that commands use change."""
        return None

    async def prepare(self, site: Site) -> None:
        """Put into `site.tools` what `isolation` needs. This runs before the set-up."""

    def isolation(self, site: Site) -> Isolation:
        """Return the environment for set-ups, generators, hooks and gates."""
        return Isolation()

    def agent_isolation(self, site: Site) -> Isolation:
        """Return the environment in which a task's agent finds what its set-up installed."""
        return Isolation()

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        """Have the tool write a lock file for the merged manifest, with both sides' pins.

        `path` is in a checkout that holds the merged manifests and has had no install. No install
        script runs. After a failure, the content of `path` must not be used.
        """
        raise NotImplementedError
