"""pip, the `uv pip` commands that mirror it, and the making of a virtualenv."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from coordinatord.toolchains.base import Installation, Project, Toolchain, Words
from coordinatord.toolchains.python import editable_inputs
from coordinatord.toolchains.requirements import pip_arguments

ACTIVATE = ". .venv/bin/activate && "
# Python writes this file itself only since 3.13.
IGNORE_VIRTUALENV = "echo '*' > .venv/.gitignore"
_MAKES_VIRTUALENV = re.compile(r"(\S*python[\d.]* -m|uv) venv\b.*|(\.|source) \S*/bin/activate")
_INSTALLS = re.compile(r"(\S*python[\d.]* -m pip|\S*pip[\d.]*|uv pip) install ")
_FILE_OPTIONS = ("-r", "--requirement", "-c", "--constraint")
_EDITABLE_OPTIONS = ("-e", "--editable")


class Pip(Toolchain):
    language = "Python"

    def is_used_by(self, project: Project) -> bool:
        manifests = project.named("pyproject.toml", "setup.py", "requirements.txt")
        return bool(manifests or project.has_suffix(".py"))

    def installations(self, project: Project, in_ci: Sequence[Words]) -> list[Installation]:
        """A new virtualenv has only what the candidate declares, so a missing entry shows."""
        if not (as_in_ci := pip_arguments(project, in_ci)):
            return []
        usual = pip_arguments(project, ()) or as_in_ci
        start = f"python3 -m venv .venv && {IGNORE_VIRTUALENV} && {ACTIVATE}"
        drawback = "the gates also see the packages of the Python on your PATH"
        return [
            Installation(start + _install(as_in_ci), ACTIVATE),
            Installation(start + _install(usual), ACTIVATE),
            Installation(_install(usual), drawback=drawback),
            Installation(None, drawback=f"nothing is installed, and {drawback}"),
        ]

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        line = " ".join(step)
        if _MAKES_VIRTUALENV.fullmatch(line):
            return project.fingerprints(project.named(".python-version", ".tool-versions"))
        if not (command := _INSTALLS.match(line)):
            return None
        files: set[str] = set()
        inputs: set[str] = set()
        # A requirements file takes the same arguments as the command, and may name more files.
        unread = [line[command.end() :]]
        while unread:
            for option, word in pairwise(["", *_words(unread.pop())]):
                if option in _FILE_OPTIONS:
                    if not (named := project.named(posixpath.basename(word))):
                        return None
                    unread += [project.text(name) for name in named if name not in files]
                    files.update(named)
                elif option in (*_EDITABLE_OPTIONS, "--group"):
                    if (editable := editable_inputs(project)) is None:
                        return None
                    inputs |= editable
                elif _may_read_the_project(word):
                    return None
        return inputs | project.fingerprints(files)


def _install(arguments: Words) -> str:
    command = shlex.join(["python3", "-m", "pip", "install", *arguments])
    # Dependency groups need pip 25.1.
    return f"python3 -m pip install -U pip && {command}" if "--group" in arguments else command


def _words(text: str) -> list[str]:
    without_comments = re.sub(r"(?m)(^|\s)#.*", "", text)
    return re.sub(
        r"(?<!\S)(-[rce]|--[\w-]+=)", lambda m: f"{m[0].rstrip('=')} ", without_comments
    ).split()


def _may_read_the_project(word: str) -> bool:
    """Say whether an argument may be a local package, which pip would copy."""
    is_download = re.match(r"(\w+\+)?(https?|ssh)://", word)
    is_local = word.startswith(".") or "/" in word or word.endswith((".whl", ".tar.gz", ".zip"))
    return word in ("-f", "--find-links") or (is_local and not is_download)
