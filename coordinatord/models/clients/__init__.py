"""One adapter for each client. Each serves as reviewer, advisor and writer."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from coordinatord.config import Config
from coordinatord.models.clients.base import Adapter
from coordinatord.models.clients.claude import Claude
from coordinatord.models.clients.codex import Codex
from coordinatord.models.clients.command import CommandAdapter
from coordinatord.models.clients.gemini import Gemini

ADAPTERS: dict[str, type[Adapter]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "command": CommandAdapter,
}


class Executable(NamedTuple):
    role: str
    agent: str
    program: str
    """A name to look up on PATH, or a path from the top of a checkout."""


def executables(config: Config) -> list[Executable]:
    """List the program that each role runs. Skip commands that start with shell syntax."""
    found = []
    for role, name in config.cast:
        start = config.agent(name).command or config.agent(name).client
        if word := re.match(r"""\s*([\w./+-]+|'[^']+'|"[^"$`\\]+")(\s|\Z)""", start):
            found.append(Executable(role, name, shlex.split(word[1])[0]))
    return found
