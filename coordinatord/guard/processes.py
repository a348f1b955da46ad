"""Refuses commands that end processes by name, which would also end other tasks' and the gates'."""

from __future__ import annotations

import re
from collections.abc import Sequence

from agents_shim.protocol import Error
from coordinatord.guard.programs import Arguments, program
from coordinatord.guard.shell import UNKNOWN, ShellCommand

# What `$!` and `$$` stand for: the shell's own processes.
OWN_PROCESS_IDS = {"!": "2", "$": "2"}
_NARROWING = "-P --parent -F --pidfile -g --pgroup -s --session"
_ONLY_LOOKING = "-0 -l -L -h --help -V --version --list"


def check_endings(commands: Sequence[ShellCommand]) -> None:
    """Check a whole script, since one command may find the processes that a later one ends."""
    has_searched = False
    for command in commands:
        name, words = program(command), command.words[1:]
        if name in ("pgrep", "pidof", "ps"):
            has_searched |= not _is_narrow(name, words)
        elif any(word in _ONLY_LOOKING.split() for word in words[:1]):
            continue
        elif name in ("pkill", "killall", "killall5") and not _is_narrow(name, words):
            raise _refusal()
        elif name == "kill":
            ends_what_was_found = has_searched and any(UNKNOWN in word for word in words)
            if ends_what_was_found or "-1" in words[1:]:
                raise _refusal()


def _is_narrow(name: str, words: Sequence[str]) -> bool:
    """Say whether a search is limited to given processes, or to their children."""
    if name == "ps":
        return Arguments(words, "-o").has("-p --pid --ppid")
    # A word such as -TERM names a signal, and is no group of options.
    options = [word for word in words if not re.fullmatch(r"-[A-Z]{3,}\d?", word)]
    return name in ("pgrep", "pkill") and Arguments(options).has(_NARROWING)


def _refusal() -> Error:
    return Error(
        "kill_by_name",
        "Ending processes by name or pattern also ends those of other agents and of the gates.",
        "End your own by id: keep `$!` when you start it, and run `kill ID`. To find a server of "
        "yours, look up its port with `lsof -ti :$COORDINATORD_PORT`.",
    )
