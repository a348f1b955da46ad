"""What well-known programs do with their arguments: run others, or write files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from coordinatord.guard.shell import UNKNOWN, Reader, ShellCommand, Variables

# Some thousands of words. Here-documents and quoted text cost next to nothing.
MAX_STEPS = 200_000
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
# Programs that run the rest of their words, each with those of its options that take a value.
_WRAPPERS = {
    "command": "",
    "env": "-u --unset -C --chdir",
    "exec": "-a",
    "nice": "-n",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e",
    "sudo": "-u -g -p",
    "time": "-f -o",
    "timeout": "-s --signal -k --kill-after",
    "uvx": "--from --with",
    "xargs": "-I -L -n -P -d -a -s -E",
}
# Programs that change every file they are given, likewise.
_CHANGERS = {"mkdir": "-m", "shred": "-n -s", "tee": "", "touch": "-r -d -t", "truncate": "-s -r"}
_COPIERS = {
    "cp": "-t -S",
    "install": "-t -m -o -g",
    "ln": "-t -S",
    "mv": "-t -S",
    "rsync": "-e -f --exclude --include --filter --exclude-from --files-from",
}
_OUTPUT_OPTIONS = {"curl": "-o --output", "sort": "-o --output", "unzip": "-d", "wget": "-O -P"}


class Write(NamedTuple):
    path: str
    removes: bool = False
    """It takes away the name, and all below it, without following a link."""


class Arguments:
    """Options and operands, as getopt would see them. `valued` options take a value."""

    def __init__(self, words: Sequence[str], valued: str = "", mixed: bool = True) -> None:
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes, rest = valued.split(), iter(words)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word.startswith("--"):
                name, sign, value = word.partition("=")
                self.options.append((name, next(rest, "") if name in takes and not sign else value))
            elif word.startswith("-") and word != "-":
                for after, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes:
                        self.options.append((f"-{letter}", word[after:] or next(rest, "")))
                        break
                    self.options.append((f"-{letter}", ""))
            else:
                self.operands += [word, *(() if mixed else rest)]

    def values(self, names: str) -> list[str]:
        return [value for name, value in self.options if name in names.split()]

    def has(self, names: str) -> bool:
        return bool(self.values(names))


def program(command: ShellCommand) -> str:
    return os.path.basename(command.words[0]) if command.words else ""


def moved(command: ShellCommand, folders: Collection[str]) -> ShellCommand:
    """Return the command as it is after changing to each of these folders."""
    for folder in folders:
        command = replace(command, variables={**command.variables, "PWD": command.path(folder)})
    return command


def commands(
    script: str, variables: Variables, steps: Iterator[int] | None = None
) -> Iterator[ShellCommand]:
    """Yield every command of a script, and every command that one of those starts."""
    steps = steps or iter(range(MAX_STEPS))
    for command in Reader(script, variables, steps).read():
        yield from _with_children(command, steps)


def _with_children(command: ShellCommand, steps: Iterator[int]) -> Iterator[ShellCommand]:
    yield command
    for child in _children(replace(command, writes=[])):
        if isinstance(child, str):
            yield from commands(child, command.variables, steps)
        else:
            yield from _with_children(child, steps)


def _children(command: ShellCommand) -> Iterator[ShellCommand | str]:
    name, words = program(command), command.words[1:]
    if name in _SHELLS:
        given = Arguments(words, "-o -O", mixed=False)
        if not given.has("-n"):
            yield from (
                given.operands[:1] if given.has("-c") else [command.stdin][len(given.operands) :]
            )
    elif name == "eval":
        yield " ".join(words)
    elif name == "agents-shim" and words[:1] == ["evidence"]:
        yield from Arguments(words, "--run --source").values("--run")
    elif name in ("uv", "poetry", "pipx") and words[:1] == ["run"]:
        yield replace(command, words=Arguments(words[1:], "--with", mixed=False).operands)
    elif name.startswith("python") and "-m" in words[:2]:
        yield replace(command, words=words[words.index("-m") + 1 :])
    elif name == "find" and "-exec" in words:
        run = list(takewhile(lambda w: w not in (";", "+"), words[words.index("-exec") + 1 :]))
        for found in _found(words):
            yield replace(command, words=[word.replace("{}", found) for word in run])
    elif name in _WRAPPERS:
        given = Arguments(words, _WRAPPERS[name], mixed=False)
        rest = given.operands[name == "timeout" :]
        settings = [word.split("=", 1) for word in takewhile(re.compile(r"\w+=").match, rest)]
        # xargs adds words of its own, so its last one is no destination.
        rest = rest[len(settings) :] + [UNKNOWN] * (name == "xargs" and not given.has("-I"))
        if not (name == "command" and given.has("-v -V")):
            child = replace(command, words=rest, variables={**command.variables, **dict(settings)})
            yield moved(child, given.values("-C --chdir"))


def _found(words: Sequence[str]) -> list[str]:
    roots = takewhile(lambda word: not word.startswith(("-", "(", "!")), words)
    return [f"{root}/{UNKNOWN}" for root in [*roots] or ["."]]


def writes(command: ShellCommand) -> Iterator[Write]:
    yield from (Write(command.path(word)) for word in command.writes)
    for write in _operands_written(name := program(command), command.words[1:]):
        if write.path not in ("", "-"):
            path = command.path(write.path)
            # These two replace a link to a file, where others write through it.
            yield Write(path, write.removes or (name in ("ln", "mv") and os.path.isfile(path)))


def _operands_written(name: str, words: Sequence[str]) -> Iterator[Write]:
    if name in ("rm", "rmdir", "unlink"):
        yield from (Write(path, removes=True) for path in Arguments(words).operands)
    elif name == "find" and "-delete" in words:
        yield from map(Write, _found(words))
    elif name in _CHANGERS:
        yield from map(Write, Arguments(words, _CHANGERS[name]).operands)
    elif name in ("chmod", "chown", "chgrp"):
        given = Arguments(words)
        # A mode such as -x reads as an option.
        yield from map(Write, given.operands[not given.has("-r -w -x") :])
    elif name in _COPIERS:
        yield from _copies(name, Arguments(words, f"{_COPIERS[name]} --target-directory"))
    elif name in ("sed", "perl"):
        given = Arguments(words, "-e -f --expression --file" if name == "sed" else "-e -E -M -I")
        scripted = given.has("-e -f --expression --file" if name == "sed" else "-e -E")
        if given.has("-i --in-place"):
            # On macOS, -i is followed by an empty word.
            yield from map(Write, [*filter(None, given.operands)][not scripted :])
    elif name == "dd":
        yield from (Write(word[3:]) for word in words if word.startswith("of="))
    elif name in _OUTPUT_OPTIONS:
        yield from map(Write, Arguments(words, _OUTPUT_OPTIONS[name]).values(_OUTPUT_OPTIONS[name]))
    elif name == "patch" and not (given := Arguments(words, "-d -i -p")).has("--dry-run"):
        yield Write(os.path.join(*given.values("-d") or ["."], *given.operands[:1]))
    elif name == "tar" and words:
        first = words[0] if words[0].startswith("-") else f"-{words[0]}"
        given = Arguments([first, *words[1:]], "-C -f --directory --file")
        if given.has("-c --create"):
            yield from map(Write, given.values("-f --file"))
        elif given.has("-x --extract") and not given.has("-O --to-stdout"):
            yield from map(Write, given.values("-C --directory") or ["."])


def _copies(name: str, given: Arguments) -> Iterator[Write]:
    sources, into = given.operands, given.values("-t --target-directory")
    if not into and len(sources) > 1:
        sources, into = sources[:-1], sources[-1:]
    if name == "rsync" and given.has("-n --dry-run"):
        return
    # Pointing a link somewhere else changes nothing where it pointed before.
    yield from (Write(path, removes=name == "ln" and given.has("-n -T")) for path in into)
    if name == "mv":
        yield from (Write(path, removes=True) for path in sources)
