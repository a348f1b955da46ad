"""Reads what is in a task's worktree, taking none of the locks that its agent needs."""

from __future__ import annotations

from dataclasses import dataclass

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.checkout import Checkout

_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_LISTED = 20
# How many fields come before the path, by kind of row.
_PATH_AT = {"1": 8, "u": 10, "?": 1}


@dataclass(frozen=True)
class Snapshot:
    head: str
    modified: list[str]
    untracked: list[str]
    operation: str | None
    miscalled: bool
    """Git calls some files modified that are not."""

    @property
    def dirty(self) -> list[str]:
        return self.modified + self.untracked

    def insist_on_committed(self, files: list[str], then: str) -> None:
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
    listing = await checkout.agents_git.run(
        *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
        *("--untracked-files=all", "--ignore-submodules=none"),
    )
    head, modified, untracked, blobs = "", list[str](), list[str](), {}
    for row in listing.fields:
        if row.startswith("# branch.oid "):
            head = row.split()[2]
        elif row[0] in _PATH_AT:
            *facts, path = row.split(" ", _PATH_AT[row[0]])
            (untracked if row[0] == "?" else modified).append(path)
            if facts[:2] == ["1", ".M"] and facts[4] == facts[5]:
                blobs[path] = facts[7]
    same = await checkout.agents_git.byte_for_byte(blobs)
    modified = [path for path in modified if path not in same]
    started = (name for file, name in _OPERATIONS.items() if (checkout.private / file).exists())
    return Snapshot(head, modified, untracked, next(started, None), bool(same))
