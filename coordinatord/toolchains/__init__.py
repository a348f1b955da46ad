"""What is known about each language and package manager. No other folder names one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from coordinatord.toolchains.alembic import Alembic
from coordinatord.toolchains.base import Project, Toolchain
from coordinatord.toolchains.cargo import Cargo
from coordinatord.toolchains.django import Django
from coordinatord.toolchains.go import Go
from coordinatord.toolchains.make import Make
from coordinatord.toolchains.node import Bun, Npm, Pnpm, Yarn
from coordinatord.toolchains.others import Gradle, Maven, Mix, Scripts
from coordinatord.toolchains.pip import IGNORE_VIRTUALENV, Pip
from coordinatord.toolchains.poe import Poe
from coordinatord.toolchains.poetry import Poetry
from coordinatord.toolchains.pre_commit import PreCommit
from coordinatord.toolchains.python import Python
from coordinatord.toolchains.uv import Uv

# Where several propose a command, the first one wins.
ALL: tuple[Toolchain, ...] = (
    *(Pnpm(), Yarn(), Bun(), Npm()),
    *(Make(), Scripts(), Poe(), PreCommit()),
    *(Uv(), Poetry(), Pip(), Django(), Alembic(), Python()),
    *(Cargo(), Go(), Gradle(), Maven(), Mix()),
)


def used_by(project: Project) -> list[Toolchain]:
    return [toolchain for toolchain in ALL if toolchain.is_used_by(project)]


def install_folders(paths: Iterable[str]) -> set[str]:
    """Return the folders among these files that an installer made, such as node_modules."""
    markers = [re.compile(marker) for toolchain in ALL for marker in toolchain.install_markers]
    return {found[1] for path in paths for marker in markers if (found := marker.fullmatch(path))}


def owner_of_lock_file(path: str) -> Toolchain | None:
    """Return the toolchain that can merge this file, if it is a lock file."""
    name = path.rpartition("/")[2]
    return next((toolchain for toolchain in ALL if name in toolchain.lock_files), None)


def is_lock_file(path: str) -> bool:
    """Say whether a tool wrote this file to pin dependencies, even a tool that is unknown here."""
    endings = (".lock", ".lockfile", ".lock.json", "-lock.json", "-lock.yaml")
    return path.endswith(endings) or bool(owner_of_lock_file(path))


def setup_inputs(command: str, project: Project) -> set[str] | None:
    """Describe all that a set-up command reads in the project, or return None if unknown."""
    steps = _plain_steps(command.replace(IGNORE_VIRTUALENV, ""))
    if steps is None:
        return None
    inputs: set[str] = set()
    for step in steps:
        if step[0] != "cd":
            answers = (toolchain.inputs(step, project) for toolchain in used_by(project))
            known = next((answer for answer in answers if answer is not None), None)
            if known is None:
                return None
            inputs |= known
    return inputs


def _plain_steps(command: str) -> list[list[str]] | None:
    """Split a script into its commands. Return None if it does more than run them in turn."""
    lines = re.split(r"&&|[;\n]", command.replace("\\\n", " "))
    if any(re.search(r"[$`|&<>(){}*?]", line) for line in lines):
        return None
    try:
        steps = [shlex.split(line, comments=True) for line in lines]
    except ValueError:
        return None
    for step in steps:
        while step and re.match(r"\w+=", step[0]):
            del step[0]
    return [step for step in steps if step]
