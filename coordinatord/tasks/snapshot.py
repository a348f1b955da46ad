"""Reads what is in a task's worktree, taking none of the locks that its agent needs."""

from __future__ import annotations

from dataclasses import dataclass

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.worktrees.checkout import Checkout

_FILES = {"MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase"}
# Refs like any other, which are no files where the repository uses reftable.
_REFS = {"CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_LISTED = 20


@dataclass(frozen=True)
class Snapshot:
    head: str
    modified: list[str]
    untracked: list[str]
    operation: str | None

    @property
    def dirty(self) -> list[str]:
        return self.modified + self.untracked

    def require_committed(self, files: list[str], then: str) -> None:
        if self.operation:
            raise Error(
                "dirty",
                f"A {self.operation} is in progress" + (f", with {some(files)}." if files else "."),
                f"Complete it, or run `git {self.operation} --abort`; then run `{then}`.",
            )
        if len(files) > _LISTED:
            files = list(dict.fromkeys("".join(path.partition("/")[:2]) for path in files))
        if files:
            raise Error(
                "dirty",
                f"The worktree has uncommitted changes: {some(files, _LISTED)}.",
                f"Commit, delete or ignore them, then run `{then}`.",
            )


async def snapshot(checkout: Checkout) -> Snapshot:
    git = checkout.git
    head, rows = await git.status()
    untracked = [path for path, facts in rows if facts[0] == "?"]
    edited = {path: blob for path, facts in rows if (blob := _blob_if_only_edited(facts))}
    same = await git.byte_for_byte(edited)
    modified = [path for path, facts in rows if facts[0] != "?" and path not in same]
    return Snapshot(head or "", modified, untracked, await _operation(checkout))


def _blob_if_only_edited(facts: list[str]) -> str | None:
    """Return the index's blob for a file whose content differs from it, and nothing else."""
    if facts[:2] != ["1", ".M"]:
        return None
    *_, index_mode, file_mode, _, index_blob = facts
    return index_blob if index_mode == file_mode else None


async def _operation(checkout: Checkout) -> str | None:
    for name, operation in (_FILES | _REFS).items():
        if (checkout.private / name).exists():
            return operation
    for name, operation in _REFS.items() if (checkout.private / "reftable").exists() else ():
        if await checkout.git.resolve(name):
            return operation
    return None
