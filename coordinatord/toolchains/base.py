"""The interface that every toolchain offers, and the view of a project that it is given."""

from __future__ import annotations

import hashlib
import re
import tomllib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from coordinatord.system.patterns import matcher
from coordinatord.system.processes import Finished

# In a script that is being followed, a path that starts so is taken from the top of the repository.
FROM_TOP = "//"
# Reading this name gives the paths of all tracked files, each followed by a NUL.
EVERY_FILE = "*"
GENERATOR_NAME = re.compile(r"(?i)(?<![a-z])((re|code)?gen(erate)?|build)(?![a-z])")
Words = Sequence[str]
"""One simple command: a program and its arguments."""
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

    def table(self, name: str, *keys: str) -> dict[str, Any]:
        """Return a table of a TOML file, or an empty one if it is missing or cannot be read."""
        try:
            found: Any = tomllib.loads(self.text(name))
        except tomllib.TOMLDecodeError:
            return {}
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    def inside(self, folder: str) -> Project:
        """Return one folder as a project of its own."""
        if not folder:
            return self
        start = f"{folder}/"
        names = {name.removeprefix(start) for name in self.files if name.startswith(start)}
        return Project(self.folder / folder, names)

    def fingerprints(self, names: Iterable[str]) -> set[str]:
        """Return, for each file, a text that changes when the file does."""
        return {f"{name} {hashlib.sha256(self.content(name)).hexdigest()}" for name in names}


class Installation(NamedTuple):
    """One way to install a project's dependencies in a new checkout."""

    command: str | None
    prefix: str = ""
    """What must come before a command, for it to use what was installed."""
    drawback: str = ""
    """How it is worse than the first choice."""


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
    folder: str = ""
    read: Callable[[str], str | None] = lambda _: None

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]

    def option(self, *names: str) -> str | None:
        """Return the value of an option that is given as `NAME VALUE` or `NAME=VALUE`."""
        return next((value for _, value in self.options(*names)), None)

    def options(self, *names: str) -> list[tuple[str, str]]:
        """Return every use of these options, each with its value."""
        pieces = [piece for word in self.words for piece in word.split("=", 1)]
        return [(name, value) for name, value in pairwise(pieces) if name in names]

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

    language: ClassVar[str] = ""
    """Of several toolchains for one language, the first that can install a project is used."""
    programs: ClassVar[str] = ""
    """A regular expression for the programs that need this language's dependencies installed."""
    runtimes: ClassVar[tuple[str, ...]] = ()
    """The programs whose upgrade can change the result of a set-up or a gate."""
    stashing_hook_tools: ClassVar[Mapping[str, str]] = {}
    """Hook tools that use git's stash, each with a pattern for the files that name it."""
    search_paths: ClassVar[tuple[str, ...]] = ()
    """The variables that list folders to import code from."""
    install_markers: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for files that only an installer writes. Group 1 is its whole folder."""
    installed_caches: ClassVar[tuple[str, ...]] = ()
    """Patterns of caches that are safe to keep for as long as the set-up's result is kept."""
    disposable_files: ClassVar[tuple[str, ...]] = ()
    """Patterns of files that only a tool writes, and that are not kept when a task is finished."""
    lock_files: ClassVar[tuple[str, ...]] = ()
    """The base names of the lock files that `merge_lock_file` can merge."""

    def is_used_by(self, project: Project) -> bool:
        raise NotImplementedError

    def test_command(self, project: Project) -> str | None:
        """Return the customary command for the project's tests, if it has any."""
        return None

    def extra_checks(self, project: Project) -> Mapping[str, Sequence[str]]:
        """Name the checks for faults that only a merge makes. Each has commands, the best first."""
        return {}

    def generate_commands(self, project: Project) -> Iterable[str]:
        """Return the commands that may write generated files, going by their names."""
        return ()

    def installations(self, project: Project, in_ci: Sequence[Words]) -> Sequence[Installation]:
        """Return the ways to install the dependencies, the best first. A stale lock must fail.

        `in_ci` has the commands of the project's CI, which show what its checks need.
        """
        return ()

    def install_hooks(self, project: Project) -> Iterable[str]:
        """Return the project's own shell scripts that an installation runs."""
        return ()

    def without_install_hooks(self, installation: Installation, project: Project) -> Installation:
        raise NotImplementedError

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
