"""Settles the files that only the queue may change: generated files, the counter and drafts."""

from __future__ import annotations

from collections.abc import Mapping

from coordinatord.config import Config
from coordinatord.git import trees
from coordinatord.git.commands import Change, Git
from coordinatord.git.trees import BASE, THEIRS, File
from coordinatord.landing.candidates.history import LandedDraft
from coordinatord.landing.candidates.merged import Merged
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal
from coordinatord.system.patterns import matcher
from coordinatord.tickets import counter, placeholders
from coordinatord.tickets.series import Catalogue


def is_generated(config: Config, path: str) -> bool:
    return any(matcher(generated.paths)(path) for generated in config.generated)


def keep_generated_files(config: Config, merged: Merged) -> None:
    """Keep the target's versions, since the generators write these files again."""
    for path in merged.changes.keys() | merged.conflicts:
        if is_generated(config, path):
            merged.settle(path, merged.on_target(path))


async def settle_counter(git: Git, path: str | None, merged: Merged) -> None:
    """Keep the target's numbers, and merge whatever else changed."""
    if not path or not (old := merged.on_target(path)):
        return
    versions = merged.git_merge.conflicts.get(path)
    base, new = (
        (versions.get(BASE), versions.get(THEIRS)) if versions else (old, merged.changes[path].new)
    )
    ours, before, after = await git.read((old, base, new))
    try:
        numbers = counter.read(ours or b"")
    except counter.Unreadable:
        return  # The target's file is broken, and this submission may repair it.
    try:
        if not new or after is None:
            raise counter.Unreadable("is deleted")
        if before is None:
            return
        numbers = counter.read(before) | numbers
        before, after = counter.write(before, numbers), counter.write(after, numbers)
        if ours and before != ours and before != after:
            after = await trees.merge_texts(git, before, ours, after)
            counter.read(after or ours)
    except counter.Unreadable as problem:
        raise Refusal(
            Reason.BAD_COUNTER,
            f"With this change, the counter file {path} {problem}.",
            f"Correct or restore it, {RESUBMIT}.",
            files=[path],
        ) from None
    if after in (before, ours):
        merged.settle(path, old)
    elif after is not None:
        merged.settle(path, await trees.store(git, File(new.mode, after)))


async def follow_renames(
    git: Git,
    catalogue: Catalogue,
    merged: Merged,
    commit: str,
    drafts: Mapping[str, LandedDraft],
    has_synced: bool,
) -> None:
    """Carry edits of a placeholder file over to the numbered file that it landed as."""
    touched = merged.changes.keys() | merged.conflicts
    for path, (rename, last) in drafts.items():
        series, new_path = catalogue.get(rename.number.series), rename.path
        # A deletion leaves no trace in the merge, so check every draft until the task has synced.
        if not series or (has_synced and touched.isdisjoint((path, new_path))):
            continue
        now, then, own_copy, landed = await git.read(
            [
                f"{commit}:{path}",
                f"{last}:{path}",
                f"{commit}:{new_path}",
                f"{merged.onto}:{new_path}",
            ]
        )
        renamed = path != new_path
        if landed is None or not (renamed or placeholders.mentions(series, now or b"")):
            continue
        if now is None and (then is None or own_copy is not None):
            continue
        links = placeholders.numbers_by_slug(series, merged.earlier)
        numbered, was = (
            placeholders.rewrite(series, path, text, rename.number.number, links)
            for text in (now or b"", then or b"")
        )
        edited = now is None or (numbered != landed and now != then)
        if not edited and touched.isdisjoint((path, new_path)):
            continue
        has_both = renamed and own_copy is not None
        if edited and (has_both or was != landed):
            continue  # Both files were edited, which only the agent can reconcile.
        if not has_both:
            old = (await git.files(merged.onto, new_path))[new_path]
            merged.changes[new_path] = Change(old, old)
            new = await trees.store(git, File(old.mode, numbered)) if edited else old
            merged.settle(new_path, None if now is None else new)
        if renamed:
            merged.settle(path, None)
