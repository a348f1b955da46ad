"""Works out, from a command's arguments, which other commands it runs and which files it writes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from coordinatord.guard.shell import UNKNOWN, Reader, ShellCommand, Variables

# Enough for several thousand words. Here-documents and quoted text take very few steps.
MAX_STEPS = 200_000
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
# Programs that run their remaining arguments as a command, with their options that take a value.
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
# Programs that change every file operand, with their options that take a value.
_FILE_WRITERS = {
    "mkdir": "-m",
    "shred": "-n -s",
    "tee": "",
    "touch": "-r -d -t",
    "truncate": "-s -r",
}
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
    """Whether the path is removed, with everything below it. A symlink is not followed."""


class Arguments:
    """Splits words into options and operands, as getopt would.

    `value_options` lists the options that take a value, separated by spaces. If `mixed` is false,
    the first operand ends the options.
    """

    def __init__(self, words: Sequence[str], value_options: str = "", mixed: bool = True) -> None:
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes_value, rest = value_options.split(), iter(words)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word.startswith("--"):
                name, equals_sign, value = word.partition("=")
                self.options.append(
                    (name, next(rest, "") if name in takes_value and not equals_sign else value)
                )
            elif word.startswith("-") and word != "-":
                for after, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        self.options.append((f"-{letter}", word[after:] or next(rest, "")))
                        break
                    self.options.append((f"-{letter}", ""))
            else:
                self.operands.append(word)
                if not mixed:
                    self.operands += rest

    def values(self, names: str) -> list[str]:
        return [value for name, value in self.options if name in names.split()]

    def has(self, names: str) -> bool:
        return bool(self.values(names))


def program(command: ShellCommand) -> str:
    return os.path.basename(command.words[0]) if command.words else ""


def moved(command: ShellCommand, folders: Collection[str]) -> ShellCommand:
    """Return the command as it would run after a `cd` to each of these folders in turn."""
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
    """Yield what a command starts: another command, or the text of a script."""
    name, words = program(command), command.words[1:]
    if name in _SHELLS:
        arguments = Arguments(words, "-o -O", mixed=False)
        if arguments.has("-n"):  # Only the syntax is checked.
            return
        if arguments.has("-c"):
            yield from arguments.operands[:1]
        elif not arguments.operands:
            yield command.stdin
    elif name == "eval":
        yield " ".join(words)
    elif name == "agents-shim" and words[:1] == ["evidence"]:
        yield from Arguments(words, "--run --source").values("--run")
    elif name in ("uv", "poetry", "pipx") and words[:1] == ["run"]:
        yield replace(command, words=Arguments(words[1:], "--with", mixed=False).operands)
    elif name.startswith("python") and "-m" in words[:2]:
        yield replace(command, words=words[words.index("-m") + 1 :])
    elif name == "find" and "-exec" in words:
        run = list(
            takewhile(lambda word: word not in (";", "+"), words[words.index("-exec") + 1 :])
        )
        for found in _find_matches(words):
            yield replace(command, words=[word.replace("{}", found) for word in run])
    elif name in _WRAPPERS:
        arguments = Arguments(words, _WRAPPERS[name], mixed=False)
        # The first operand of timeout is the duration.
        rest = arguments.operands[1:] if name == "timeout" else arguments.operands
        settings = [word.split("=", 1) for word in takewhile(re.compile(r"\w+=").match, rest)]
        rest = rest[len(settings) :]
        if name == "xargs" and not arguments.has("-I"):
            # xargs appends arguments, so the last visible word is not a copy's destination.
            rest.append(UNKNOWN)
        if not (name == "command" and arguments.has("-v -V")):
            child = replace(command, words=rest, variables={**command.variables, **dict(settings)})
            yield moved(child, arguments.values("-C --chdir"))


def _find_matches(words: Sequence[str]) -> list[str]:
    """Return one path with an unknown name under each folder that `find` searches."""
    roots = takewhile(lambda word: not word.startswith(("-", "(", "!")), words)
    return [f"{root}/{UNKNOWN}" for root in [*roots] or ["."]]


def writes(command: ShellCommand) -> Iterator[Write]:
    yield from (Write(command.path(word)) for word in command.writes)
    for write in _operands_written(name := program(command), command.words[1:]):
        if write.path not in ("", "-"):
            path = command.path(write.path)
            # ln and mv replace a symlink to a file. Other programs write to the link's target.
            yield Write(path, write.removes or (name in ("ln", "mv") and os.path.isfile(path)))


def _operands_written(name: str, words: Sequence[str]) -> Iterator[Write]:
    if name in ("rm", "rmdir", "unlink"):
        yield from (Write(path, removes=True) for path in Arguments(words).operands)
    elif name == "find" and "-delete" in words:
        yield from map(Write, _find_matches(words))
    elif name in _FILE_WRITERS:
        yield from map(Write, Arguments(words, _FILE_WRITERS[name]).operands)
    elif name in ("chmod", "chown", "chgrp"):
        arguments = Arguments(words)
        # The first operand is the mode or owner, unless a mode such as -x was read as an option.
        files = arguments.operands if arguments.has("-r -w -x") else arguments.operands[1:]
        yield from map(Write, files)
    elif name in _COPIERS:
        yield from _copy_writes(name, Arguments(words, f"{_COPIERS[name]} --target-directory"))
    elif name in ("sed", "perl"):
        arguments = Arguments(
            words, "-e -f --expression --file" if name == "sed" else "-e -E -M -I"
        )
        scripted = arguments.has("-e -f --expression --file" if name == "sed" else "-e -E")
        if arguments.has("-i --in-place"):
            # On macOS, -i is followed by an empty word.
            operands = [word for word in arguments.operands if word]
            # Unless an option gives the script, the first operand is the script.
            yield from map(Write, operands if scripted else operands[1:])
    elif name == "dd":
        yield from (Write(word.removeprefix("of=")) for word in words if word.startswith("of="))
    elif name in _OUTPUT_OPTIONS:
        yield from map(Write, Arguments(words, _OUTPUT_OPTIONS[name]).values(_OUTPUT_OPTIONS[name]))
    elif name == "patch" and not (arguments := Arguments(words, "-d -i -p")).has("--dry-run"):
        yield Write(os.path.join(*arguments.values("-d") or ["."], *arguments.operands[:1]))
    elif name == "tar" and words:
        first = words[0] if words[0].startswith("-") else f"-{words[0]}"
        arguments = Arguments([first, *words[1:]], "-C -f --directory --file")
        if arguments.has("-c --create"):
            yield from map(Write, arguments.values("-f --file"))
        elif arguments.has("-x --extract") and not arguments.has("-O --to-stdout"):
            yield from map(Write, arguments.values("-C --directory") or ["."])


def _copy_writes(name: str, arguments: Arguments) -> Iterator[Write]:
    sources, into = arguments.operands, arguments.values("-t --target-directory")
    if not into and len(sources) > 1:
        sources, into = sources[:-1], sources[-1:]
    if name == "rsync" and arguments.has("-n --dry-run"):
        return
    # `ln -n` and `ln -T` replace the link itself, and do not write to its old target.
    yield from (Write(path, removes=name == "ln" and arguments.has("-n -T")) for path in into)
    if name == "mv":
        yield from (Write(path, removes=True) for path in sources)
