"""Lets Claude Code find, from a task's worktree, the instructions that git does not carry.

Claude Code reads instruction files in every folder above the one it runs in. Its own worktrees lie
inside the operator's checkout, and ours do not. So those files are copied into the folder that
holds our worktrees. That folder is outside every worktree, so no commit can include them.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from coordinatord.system.files import replace_file

_PRIVATE = "CLAUDE.local.md"
_RULES = ".claude/rules"
_PATTERNS = ("CLAUDE.md", ".claude/CLAUDE.md", f"{_RULES}/**/*.md", _PRIVATE)


def instruction_files(folder: Path) -> list[Path]:
    """List the instruction files that Claude Code reads in one folder."""
    return [file for each in _PATTERNS for file in sorted(folder.glob(each)) if file.is_file()]


def is_copied_instruction(path: Path, worktrees: Path) -> bool:
    return path == worktrees / _PRIVATE or path.is_relative_to(worktrees / _RULES)


def share_instructions(checkout: Path, worktrees: Path) -> None:
    """Make copies, since Claude Code does not follow a link out of a folder of rules."""
    rules = worktrees / _RULES
    rules.mkdir(parents=True, exist_ok=True)
    above = [folder for folder in reversed(checkout.parents) if folder not in worktrees.parents]
    files = [file for folder in above for file in instruction_files(folder)]
    copies = {rules / f"{number:03}-{file.name}": file for number, file in enumerate(files)}
    if (checkout / _PRIVATE).is_file():
        copies[worktrees / _PRIVATE] = checkout / _PRIVATE
    for outdated in {*rules.glob("*.md"), worktrees / _PRIVATE} - copies.keys():
        outdated.unlink(missing_ok=True)
    for copy, file in copies.items():
        with suppress(PermissionError):  # Claude Code could not read it either.
            replace_file(copy, _with_absolute_imports(file))


def _with_absolute_imports(file: Path) -> bytes:
    """An import such as `@notes.md` is relative to the file that holds it."""
    folder = file.resolve().parent

    def absolute(found: re.Match[str]) -> str:
        imported = str(folder / found[1].replace("\\ ", " "))
        return "@" + imported.replace(" ", "\\ ") if os.path.isfile(imported) else found[0]

    text = os.fsdecode(file.read_bytes()).removeprefix("\ufeff")
    return os.fsencode(re.sub(r"(?<!\S)@((?:\\ |[^\s#])+)", absolute, text))
