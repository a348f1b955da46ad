"""Finds the conflicts that git does not report: both sides added one key, at different places.

Most programs that read such a file take the last value without a warning, so a gate may well pass.
"""

from __future__ import annotations

from functools import partial

import anyio.to_thread

from coordinatord import toolchains
from coordinatord.git.commands import Git
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.candidates.resolve import MAX_BYTES, repeated_keys
from coordinatord.landing.candidates.resolve.languages import language_of


async def mark_repeated_keys(git: Git, merged: Merged, commit: str) -> None:
    """Make a conflict of each data file in which git's merge of `commit` has repeated a key."""
    edited = {
        path: (change.old, change.new)
        for path, change in merged.changes.items()
        if change.old and change.new and change.new.is_file
        if path not in merged.settled and path not in merged.git_merge.conflicts
        if language_of(path) in repeated_keys.LANGUAGES and not toolchains.is_lock_file(path)
    }
    submitted = await git.describe(f"{commit}:{path}" for path in edited)
    for (path, (ours, result)), theirs in zip(edited.items(), submitted, strict=True):
        if not theirs or theirs.id == result.blob or theirs.size > MAX_BYTES:
            continue
        contents = [content or b"" for content in await git.read((ours, theirs.id, result))]
        check = partial(repeated_keys.merge_repeats_a_key, language_of(path), *contents)
        if await anyio.to_thread.run_sync(check):
            # `sync` reports a conflict that git cannot see only if the file is also settled.
            merged.settle(path, result)
            merged.conflicts.add(path)
            merged.why_unsettled[path] = "both sides added the same key, so it is there twice"
