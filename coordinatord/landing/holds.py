"""Reasons to show a submission to the operator, though it merges cleanly and may pass."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from agents_shim.text import some
from coordinatord import trees
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.git import Change, Git, raw_changes
from coordinatord.landing.merging import Merged
from coordinatord.landing.work import Work
from coordinatord.layout import CONFIG_NAME

_TINY_BYTES = 8


async def concerns(core: Core, merged: Merged, work: Work) -> dict[str, tuple[str, list[str]]]:
    """Return, by reason, what to tell the operator and the files that it is about."""
    found = {}
    own = core.store.submissions.find(task_id=work.task.id)
    changes = {p: c for p, c in merged.changes.items() if p != core.config.counter_file}
    landings = {each.landing.commit for each in own if each.landing}
    if undone := await _undone(core.git, merged.onto, work, changes, landings):
        text = f"It undoes work that landed after the task began, in {some(undone)}."
        found["reverts_landed_work"] = (text, undone)
    is_protected = matcher(core.config.queue.protected)
    # On macOS a name in another case is the same file.
    if protected := [p for p in merged.changes if p.casefold() == CONFIG_NAME or is_protected(p)]:
        found["protected_path"] = (f"It changes the protected {some(protected)}.", protected)
    return found


async def _undone(
    git: Git, tip: str, work: Work, changes: Mapping[str, Change], own: Collection[str]
) -> list[str]:
    """Find files in which the work has others' landings in its history, but not in its tree."""
    start = work.task.base
    if {p for c in work.commits for p in c.parents} - {c.id for c in work.commits} <= {start}:
        return []
    fork = await git.text("merge-base", tip, work.commit)
    landed = (await git.text("rev-list", "--first-parent", f"{start}..{fork}")).split()
    others = "".join(f"{commit}\n" for commit in landed if commit not in own)
    history = await git.run(
        *("diff-tree", "--stdin", "-r", "-z", "--no-commit-id", "--diff-merges=first-parent"),
        stdin=others.encode(),
    )
    shared = [(path, change) for path, change in raw_changes(history.fields) if path in changes]
    if not shared:
        return []
    undone = {path for path, change in shared if changes[path].new == change.old}
    # Merge the landings in again: wherever that changes the work's tree, one had been taken out.
    ours, theirs = [
        await trees.scaffold(git, f"{commit}^{{tree}}", [start]) for commit in (work.commit, fork)
    ]
    again = await trees.merge(git, ours, theirs)
    restored = (await git.diff(ours, again.tree)).keys() - again.conflicts.keys()
    undone |= restored & dict(shared).keys()
    # A file that was only renamed is still there. Mere likeness proves nothing, since articles
    # share a template, and nor does a match between files of a few bytes.
    added = {change.new for change in changes.values() if not change.old}
    moved = {p: old for p in undone if not changes[p].new and (old := changes[p].old) in added}
    contents = await git.read(entry.blob for entry in moved.values() if entry)
    renamed = {p for p, text in zip(moved, contents, strict=True) if len(text or b"") > _TINY_BYTES}
    return sorted(undone - renamed)
