"""Merges the target into a task's worktree."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from agents_shim.protocol import REFUSED, Error, Json
from agents_shim.text import some
from coordinatord.git import trees
from coordinatord.git.commands import Git, GitError, terminated
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.messages import stale_note
from coordinatord.store.database import Store
from coordinatord.store.outcomes import RESUBMIT, Refusal
from coordinatord.store.records import Task
from coordinatord.system.waiting import unstoppable
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.snapshot import snapshot
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome

SYNC_SECONDS = 60.0


@dataclass
class Syncer:
    """Merges the target into a worktree, with the same result that the queue would get."""

    home: WorktreeHome
    store: Store
    log: WorkLog
    tasks: Tasks
    handover: Handover
    merger: Merger

    async def sync(self, task: Task) -> Json:
        checkout, target = self.tasks.intact_checkout(task), self.home.settings.config.target
        room, git, state = self.home.room, checkout.git, await snapshot(checkout)
        # This file exists during our merge. If it and MERGE_HEAD are both here, a crash interrupted
        # the last sync, and that merge is continued.
        mark = checkout.private / "coordinatord-syncing"
        interrupted_tip = await git.resolve("MERGE_HEAD") if mark.exists() else None
        if not interrupted_tip:
            state.require_committed(state.modified, "agents-shim sync")
        fresh = await room.tip.refresh(SYNC_SECONDS)
        tip = interrupted_tip or room.tip.commit
        note = "" if fresh else f" {stale_note(target)}"
        try:
            work = await self.handover.read(task, state.head)
            merged = await self.merger.merge(tip, work)
        except Refusal as refusal:
            raise refusal.as_error() from None
        answer = {"task": task.name, "target": tip, "files": [], "stale": not fresh}
        if merged.base == tip and await room.git.contains(state.head, tip):
            return answer | {"message": f"Nothing new on {target}.{note}"}
        await self._hand_out(git, merged, state.head)
        # Linters of commit messages know a merge by git's own wording, and refuse any other.
        message = f"Merge branch '{target.branch}' into {task.branch}"
        mark.touch()
        try:
            files = await unstoppable(_merge_in(git, merged, message, bool(interrupted_tip)))
        finally:
            mark.unlink()
        if (checkout.path / ".gitmodules").exists():
            # If the merge moved a submodule to another commit, check that commit out. Otherwise the
            # agent's next commit would move the submodule back.
            with suppress(Error):  # For example, the agent has edited files in one.
                await checkout.update_submodules(merged.git_merge.tree)
        text = f"Merged {target} at {tip[:10]}" + (f"; {some(files)} conflict." if files else ".")
        if merged.resolved:
            text += f" A conflict in {some(merged.resolved, 10)} was merged for you."
        with self.store.transaction():
            self.log.record("synced", text, task, commit=tip, files=files)
            if files:
                self.store.tasks.update(task.id, last_failure=text)
        if not files:
            return answer | {"message": text + note}
        # These files have no conflict markers that would show what is wrong.
        hints = {path: why for path, why in merged.why_unsettled.items() if path in merged.settled}
        return answer | {
            "reason": "conflict",
            "files": files,
            "message": f"Merging {target} left conflicts in:",
            "lines": [f"{path}: {hints[path]}" if path in hints else path for path in files],
            "next": f"Edit those files, `git add` them, {RESUBMIT}.",
            "exit": REFUSED,
        }

    async def _hand_out(self, git: Git, merged: Merged, head: str) -> None:
        """Copy the objects and history that the merge needs to the shared repository."""
        room, needed = self.home.room, merged.base
        if merged.settled:
            tree = await room.git.text("rev-parse", f"{needed}^{{tree}}")
            tree = await trees.edit(room.git, tree, {**merged.settled})
            needed = await trees.scaffold(room.git, tree, [needed])
        if needed != merged.onto or not await git.resolve(f"{needed}^{{commit}}"):
            await room.hand_out(needed)
        if (self.home.layout.common / "shallow").exists():
            asked = ("merge-base", head, merged.base)
            if (await git.run(*asked, check=False)).text != await room.git.text(*asked):
                await room.hand_out(needed, options=["--unshallow"])


async def _merge_in(git: Git, merged: Merged, message: str, is_resumed: bool) -> list[str]:
    """Merge in the worktree, and return the paths that conflict.

    `merged.settled` has the files for which the queue's result differs from git's, such as resolved
    conflicts and numbered drafts. Those replace what git's merge wrote.
    """
    if not (is_resumed or await _begin_merge(git, merged, message)):
        return []
    # For `update-index --index-info`, mode 0 with an id of zeros removes the path.
    rows = (
        f"{entry.mode} {entry.blob}\t{path}" if entry else f"0 {'0' * len(merged.onto)}\t{path}"
        for path, entry in merged.settled.items()
    )
    await git.run("update-index", "-z", "--index-info", stdin=terminated(rows))
    for path, entry in merged.settled.items():
        if not entry:
            (git.folder / path).unlink(missing_ok=True)
    kept = terminated(path for path, entry in merged.settled.items() if entry)
    await git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=kept)
    files = (await git.run("diff", "--name-only", "-z", "--diff-filter=U")).fields
    # If the task amended a commit that had landed, the queue can find a conflict with the landed
    # version that git's own merge does not report.
    files += [path for path in merged.conflicts if path in merged.settled]
    if not files:
        await git.run("commit", "--quiet", "--no-verify", "-m", message)
    return files


async def _begin_merge(git: Git, merged: Merged, message: str) -> bool:
    """Run `git merge --no-commit`. Return False if a fast-forward left nothing to commit."""
    # Unless it fast-forwards, git overwrites ignored files even with --no-overwrite-ignore. So
    # check first that the merge adds no file where an untracked one is.
    added = await git.run(
        "diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", "HEAD", merged.base
    )
    if in_the_way := await _untracked_at(git, added.fields):
        raise Error(
            "dirty",
            f"The merge would overwrite {some(in_the_way)}, which git does not track here.",
            "Move that away, then run `agents-shim sync`.",
        )
    done = await git.run(
        *merged.options,
        *("merge", "--quiet", "--no-commit", "--no-squash", "--no-autostash"),
        # A fast-forward would leave no commit in which to put the queue's own results.
        "--no-ff" if merged.settled else "--ff",
        # Use the same algorithm as the queue's `git merge-tree`, whatever the user's settings.
        *("--strategy=ort", "--strategy-option=diff-algorithm=histogram"),
        *("--no-verify-signatures", "--no-rerere-autoupdate", "-m", message, merged.base),
        check=False,
        mute=True,
    )
    if not (begun := await git.resolve("MERGE_HEAD")) and not done.ok:
        raise GitError("merge", done.stderr)
    return bool(begun)


async def _untracked_at(git: Git, paths: list[str]) -> list[str]:
    """List the untracked files at or under these paths, or where a parent folder must be."""
    folders = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    taken = [path for path in paths if os.path.lexists(git.folder / path)]
    taken += [
        name
        for name in folders
        if (git.folder / name).is_symlink() or (git.folder / name).is_file()
    ]
    if not taken:
        return []
    asked = ("ls-files", "-z", "--others", "--directory", "--no-empty-directory", "--", *taken)
    return (await git.run("--literal-pathspecs", *asked)).fields
