"""Lets Claude Code find, from a task's worktree, the instructions that git does not carry.

Claude Code reads instruction files in every folder above the one it runs in. Its own worktrees lie
inside the operator's checkout, and ours do not. So those files are put into the folder that holds
our worktrees. That folder is outside every worktree, so no commit can include them.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from coordinatord.system.files import replace_file

_PRIVATE = "CLAUDE.local.md"
_RULES = ".claude/rules"
_PATTERNS = ("CLAUDE.md", ".claude/CLAUDE.md", f"{_RULES}/**/*.md", _PRIVATE)


def instruction_files(folder: Path) -> list[Path]:
    """List the instruction files that Claude Code reads in one folder."""
    return [file for each in _PATTERNS for file in sorted(folder.glob(each)) if file.is_file()]


def share_instructions(checkout: Path, worktrees: Path) -> None:
    rules, private = worktrees / _RULES, worktrees / _PRIVATE
    rules.mkdir(parents=True, exist_ok=True)
    if not private.is_symlink() or private.readlink() != checkout / _PRIVATE:
        private.unlink(missing_ok=True)
        private.symlink_to(checkout / _PRIVATE)
    # These are copied, since Claude Code does not follow a link out of a folder of rules.
    above = [folder for folder in reversed(checkout.parents) if folder not in worktrees.parents]
    files = [file for folder in above for file in instruction_files(folder)]
    copies = {rules / f"{number:03}-{file.name}": file for number, file in enumerate(files)}
    for copy, file in copies.items():
        with suppress(PermissionError):  # Claude Code could not read it either.
            replace_file(copy, file.read_bytes())
    for outdated in set(rules.glob("*.md")) - copies.keys():
        outdated.unlink()
