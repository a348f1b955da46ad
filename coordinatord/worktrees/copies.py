"""Finds the ignored files of the operator's checkout that other checkouts get a copy of."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import anyio.to_thread

from coordinatord.git.commands import Git
from coordinatord.system.patterns import fixed_start, matcher
from coordinatord.worktrees.inventory import Signatures, signatures

# Claude Code copies what this file lists into its own worktrees, unless a hook makes them.
INCLUDE_FILE = ".worktreeinclude"


async def files_to_copy(
    checkout: Path, patterns: tuple[str, ...], for_task: bool = False
) -> dict[str, Signatures]:
    """Describe each ignored file or folder that matches. A folder's name ends with a slash.

    A task also gets the files that .worktreeinclude lists. A gate does not, since its verdict must
    depend only on what the operator's settings name.
    """
    has_list = for_task and (checkout / INCLUDE_FILE).is_file()
    if not (patterns or has_list):
        return {}
    ignored = await Git(checkout).ignored()
    listed = await _listed_files(checkout, ignored) if has_list else []

    def describe() -> dict[str, Signatures]:
        names = sorted({*_matching(checkout, ignored, patterns), *listed})
        return {name: signatures(checkout / name) for name in names if (checkout / name).exists()}

    return await anyio.to_thread.run_sync(describe)


def _matching(checkout: Path, names: Iterable[str], patterns: tuple[str, ...]) -> Iterator[str]:
    """Yield the names that match. An ignored folder is searched only if a pattern names it."""
    starts = [start for start in map(fixed_start, patterns) if start]
    for name in names:
        if matcher(patterns)(name):
            yield name
        elif name.endswith("/") and any(_leads_into(start, name) for start in starts):
            children = (checkout / name).iterdir()
            inside = [f"{name}{child.name}{'/' if child.is_dir() else ''}" for child in children]
            yield from _matching(checkout, inside, patterns)


def _leads_into(start: str, folder: str) -> bool:
    return start.startswith(folder) or (start.endswith("/") and folder.startswith(start))


async def _listed_files(checkout: Path, ignored: list[str]) -> list[str]:
    """Select files as Claude Code does: no links, no nested repositories, and only ignored ones.

    An ignored folder is searched only if a pattern names it, so `.env` does not search packages.
    """
    if not (candidates := _named_in_list(checkout, ignored)):
        return []
    listing = await Git(checkout).run(
        *("--literal-pathspecs", "ls-files", "-z", "--others", "--ignored"),
        *(f"--exclude-from={INCLUDE_FILE}", "--", *candidates),
    )
    files = (name for name in listing.fields if not name.endswith("/"))
    return [name for name in files if not (checkout / name).is_symlink()]


def _named_in_list(checkout: Path, names: list[str]) -> list[str]:
    """Return the names that a line of .worktreeinclude matches or leads through."""
    from pathspec import GitIgnoreSpec

    text = os.fsdecode((checkout / INCLUDE_FILE).read_bytes()).removeprefix("\ufeff")
    # Git lets a line that ends with a backslash match nothing, but pathspec would raise.
    lines = [line.strip().rstrip("\\") for line in text.splitlines() if not line.startswith("!")]
    leading = [folder for line in lines for folder in _folders_above(line) if folder.strip("*/")]
    is_named = GitIgnoreSpec.from_lines([*filter(None, lines), *leading]).match_file
    return [name for name in names if is_named(name)]


def _folders_above(path: str) -> list[str]:
    """Return a/b/c as a/ and a/b/."""
    return list(accumulate(f"{part}/" for part in path.split("/")[:-1]))


def copy_in(operator_checkout: Path, folder: Path, names: Iterable[str]) -> None:
    for name in names:
        source, destination = operator_checkout / name, folder / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.rmtree(destination, ignore_errors=True)
            shutil.copytree(source, destination, symlinks=True)
        else:
            destination.unlink(missing_ok=True)
            shutil.copy2(source, destination)
