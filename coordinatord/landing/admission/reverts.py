"""Finds the files in which a submission undoes a landing that is part of its own history."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from coordinatord.git import trees
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import Change, Git, raw_changes
from coordinatord.landing.change import Work

# Each costs a git call or two. Beyond the newest, only whole files are compared.
MAX_HUNK_CHECKS = 200
MAX_REMEMBERED_CHANGES = 100_000
# Every long-lived task asks about the same landings, and what a commit changed never changes.
_remembered: dict[str, dict[str, Change]] = {}


async def undone_files(
    room: CleanRoom,
    operator_git: Git,
    tip: str,
    work: Work,
    changes: Mapping[str, Change],
    own: Collection[str],
) -> list[str]:
    """`changes` are what the work would do to the tip; `own` are its task's earlier landings."""
    git, start = room.git, work.task.base
    if {p for c in work.commits for p in c.parents} - {c.id for c in work.commits} <= {start}:
        return []
    fork = await git.text("merge-base", tip, work.commit)
    landed = (await git.text("rev-list", "--first-parent", f"{start}..{fork}")).split()
    history = await _changes_of(git, [commit for commit in landed if commit not in own])
    shared = [(path, each[path]) for each in history for path in each.keys() & changes.keys()]
    if not shared:
        return []
    unmerged = await _skipped_a_merge(room, operator_git, work, landed)
    undone = {path for path, theirs in shared if changes[path].new == theirs.old}
    for path, theirs in shared[:MAX_HUNK_CHECKS]:
        if path not in undone and await _lacks(git, changes[path], theirs, unmerged):
            undone.add(path)
    if undone and not unmerged:
        renames = await git.run("diff-tree", "-r", "-z", "-M", "--diff-filter=R", fork, work.commit)
        undone -= set(renames.fields[1::3])
    return sorted(undone)


async def _changes_of(git: Git, commits: Sequence[str]) -> list[dict[str, Change]]:
    known = {commit: _remembered[commit] for commit in commits if commit in _remembered}
    if unknown := [commit for commit in commits if commit not in known]:
        listing = await git.run(
            *("diff-tree", "--stdin", "-r", "-z", "--always", "--diff-merges=first-parent"),
            "--ignore-submodules=none",
            stdin="".join(f"{commit}\n" for commit in unknown).encode(),
        )
        fields, changes = iter(listing.fields), dict[str, Change]()
        for field in fields:
            if field.startswith(":"):
                changes.update(raw_changes([field, next(fields)]))
            else:
                changes = known[field] = {}
        if sum(map(len, _remembered.values())) > MAX_REMEMBERED_CHANGES:
            _remembered.clear()
        _remembered.update(known)
    return [known[commit] for commit in commits]


async def _skipped_a_merge(
    room: CleanRoom, operator_git: Git, work: Work, landed: Collection[str]
) -> bool:
    """Say whether landings may have entered the history without their changes.

    Commits cannot tell `reset --soft` from a merge and a later edit, but the reflog can.
    """
    head = f"worktrees/{Path(work.task.path).name}/HEAD"
    log = await operator_git.run(
        "log", "-g", "--no-show-signature", "--format=%H %gs", head, check=False
    )
    moves = [line.partition(" ")[::2] for line in log.text.split("\n")]
    for (commit, how), (before, _) in pairwise(moves):
        jumped = how.startswith("reset:") and commit in landed
        if "'ours' strategy" in how or (jumped and not await room.reader.contains(before, commit)):
            return True
    return work.commit not in dict(moves)


async def _lacks(git: Git, ours: Change, theirs: Change, unmerged: bool) -> bool:
    """Say whether our version lacks a hunk of their change that the tip still has.

    Rewriting a hunk is an ordinary edit, unless the writer may never have seen it.
    """
    versions = (*theirs, *ours)
    if not all(entry.is_file for entry in versions if entry):
        return False
    if not ours.new:
        return unmerged
    blobs = await git.read(versions)
    before, after, on_tip, mine = (blob or b"" for blob in blobs)
    if any(b"\0" in text for text in (before, after, mine)):
        return unmerged
    if unmerged and (set(after.splitlines()) - set(before.splitlines())) & (
        set(on_tip.splitlines()) - set(mine.splitlines())
    ):
        return True
    # Merging their change in again alters only a version from which it was taken out.
    altered = [
        await trees.merge_texts(git, before, text, after, "--ours") != text
        for text in (mine, on_tip)
    ]
    return altered == [True, False]
