"""Runs `go test` or `cargo test` in a probe, with filters for the wanted tests.

The daemon's Python runs this. Arguments: a JSON file of what is wanted, and then the command.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import sys
from pathlib import Path

# The flags of `go test` whose value, in the next argument, can look like a package.
GO_FLAGS_WITH_PATHS = ("-C", "-coverpkg", "-o", "-outputdir", "-pkgdir", "-run", "-skip", "-exec")


def split_at(command: list[str], *markers: str) -> tuple[list[str], list[str]]:
    end = next((i for i, word in enumerate(command) if word in markers), len(command))
    return command[:end], command[end:]


def list_packages(command: list[str], pattern: str) -> list[str]:
    """Return the packages that a pattern such as `./...` stands for in this command."""
    flags = [word for word in command if word.startswith(("-C=", "-tags=", "-mod="))]
    for flag in ("-tags", "-mod", "-C"):
        if flag in command[:-1]:
            flags = [flag, command[command.index(flag) + 1], *flags]
    with os.popen(shlex.join([command[0], "list", *flags, "-e", "-find", pattern])) as output:
        return output.read().split()


def narrow_go(command: list[str], tests: dict[str, list[str]], known: list[str]) -> list[str]:
    """`tests` has the wanted names in each package, and `known` the project's packages."""
    own, for_binary = split_at(command, "-args", "--args")
    kept: list[str] = []
    has_patterns = has_wanted = False
    for previous, word in zip(["", *own], own, strict=False):
        is_pattern = word in (".", "..") or word.startswith(("./", "../")) or word.endswith("/...")
        is_value = word.startswith("-") or word.endswith(".go") or previous in GO_FLAGS_WITH_PATHS
        if is_value or not (is_pattern or word in known):
            kept.append(word)
        elif packages := list_packages(own, word) if is_pattern else [word]:
            wanted = [package for package in packages if package in tests]
            has_patterns, has_wanted = True, has_wanted or bool(wanted)
            kept += wanted
        else:
            kept.append(word)
    if not tests or (has_patterns and not has_wanted):
        return []
    names = "|".join(sorted({name for names in tests.values() for name in names}))
    # The last use of a flag wins. `-count` keeps a cached result from standing in for a rerun.
    return [*kept, f"-run=^({names})$", "-v", "-count=1", "-failfast=false", *for_binary]


def narrow_cargo(command: list[str], tests: list[str], doctests: list[str]) -> list[str]:
    if not tests and not doctests:
        return []
    # With --quiet, the tests that pass are not named.
    dropped = ("-q", "--quiet", "--no-fail-fast", "--exact")
    own, for_binary = split_at([word for word in command if word not in dropped], "--")
    # A doctest's full name has spaces and a line number, so it cannot be matched exactly.
    filters = [*tests, *doctests] if doctests else ["--exact", *tests]
    return [*own, "--no-fail-fast", "--", *for_binary[1:], *filters]


def main(wanted_file: str, *command: str) -> None:
    wanted = json.loads(Path(wanted_file).read_bytes())
    narrow = narrow_go if Path(command[0]).name == "go" else narrow_cargo
    if narrowed := narrow(list(command), **wanted):
        # Python ignores this signal, and the tests would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(narrowed[0], narrowed)


if __name__ == "__main__":
    main(*sys.argv[1:])
