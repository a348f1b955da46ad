"""Puts away what removing a worktree would destroy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import anyio.to_thread

from coordinatord.core import Core
from coordinatord.git import trees
from coordinatord.store.records import Task
from coordinatord.system.layout import REFS
from coordinatord.tasks.snapshot import Snapshot
from coordinatord.worktrees.checkout import Checkout


async def save_commits(
    core: Core, task: Task, checkout: Checkout, state: Snapshot, branch: str | None, unlanded: bool
) -> str | None:
    """Put under one ref what would otherwise become unreachable, and return its name."""
    git, ref = checkout.git, f"{REFS}/saved/{task.branch}"
    visited = (await git.run("rev-list", "--walk-reflogs", "HEAD", check=False)).text.split()
    heads = list(dict.fromkeys([state.head, *filter(None, [branch]), *visited]))
    pinned = [each.commit for each in core.store.submissions.find(task_id=task.id)]
    asked = "\n".join([*heads, *(f"^{commit}" for commit in (task.base, *pinned))])
    unpinned = await git.run(
        *("rev-list", "--ignore-missing", "--no-merges", "--stdin"),
        *("--not", "--remotes", core.config.target.ref),
        stdin=asked.encode(),
    )
    if not (unlanded or unpinned.text):
        return None
    parents = (await git.text("merge-base", "--independent", *heads)).split()
    tree = f"{state.head}^{{tree}}"
    if state.dirty:
        tree, staged = await _worktree_trees(checkout)
        if staged and staged != tree:
            parents.append(await trees.scaffold(git, staged, [state.head], "Staged changes"))
    commit = await trees.scaffold(git, tree, [state.head, *parents], f"Save {task.name}")
    await git.run("update-ref", "--create-reflog", ref, commit)
    return ref


async def _worktree_trees(checkout: Checkout) -> tuple[str, str | None]:
    """Return trees of all the files and of the staged ones."""
    git = checkout.git
    with checkout.spare_index() as env:
        staged = await git.run("write-tree", env=env, check=False)
        await git.run("add", "--all", env=env)
        return (await git.run("write-tree", env=env)).text, staged.text if staged.ok else None


async def put_aside(core: Core, task: Task, checkout: Checkout) -> str | None:
    """Keep the files that git does not look at, since not all are caches: a .env, or notes.

    Of what the set-up made, only what has changed since is kept. They are linked, not moved, so a
    removal that fails leaves the worktree whole.
    """
    provided = core.store.worktrees[task.worktree].provided
    names = {name: name in provided for name in await checkout.ignored()}
    flags = (await checkout.git.run("ls-files", "-v", "-z")).fields
    names |= {row[2:]: False for row in flags if row[0] != "H"}  # Assumed unchanged, or skipped.
    aside = checkout.leftovers
    # A change that seems older than the worktree was made after the clock was set back.
    made = (checkout.path / ".git").stat().st_ctime

    def link_all() -> None:
        for name, from_set_up in names.items():
            for file in _files(checkout.path / name):
                if not (from_set_up and made <= file.lstat().st_ctime < task.started):
                    kept = aside / file.relative_to(checkout.path)
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    kept.unlink(missing_ok=True)
                    os.link(file, kept, follow_symlinks=False)

    await anyio.to_thread.run_sync(link_all)
    return str(aside) if aside.exists() else None


def _files(path: Path) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            yield from _files(child)
