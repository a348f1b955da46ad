"""Saves what removing a worktree would destroy."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import anyio.to_thread

from coordinatord.git import trees
from coordinatord.git.commands import GITLINK, Git
from coordinatord.store.records import Task
from coordinatord.system.layout import REFS
from coordinatord.tasks.snapshot import Snapshot
from coordinatord.worktrees.checkout import Checkout

# Prints a submodule's path if it has changes, a stash, or commits that its remote lacks.
_HAS_OWN_WORK = (
    'test -z "$(git status --porcelain -uall; git rev-list -1 --all --not --remotes --tags)"'
    ' || echo "$displaypath"'
)


async def repositories_with_own_work(checkout: Checkout, state: Snapshot) -> list[str]:
    """List the repositories inside a worktree that are not ignored, and hold unpushed work."""
    git = checkout.git
    nested = [path for path in state.untracked if path.endswith("/")]
    # `git submodule` keeps a submodule's git folder elsewhere. One that is inside was made by hand.
    links = await _gitlinks(checkout)
    made_by_hand = [path for path in links if (checkout.path / path / ".git").is_dir()]
    for path in made_by_hand:
        check = (
            "-c",
            f"alias.check=!displaypath=yes; {_HAS_OWN_WORK.replace(' --tags', '')}",
            "check",
        )
        if (await Git(checkout.path / path).run(*check, check=False)).text:
            nested.append(path)
    if set(links) - set(made_by_hand):
        listing = await git.run(
            "submodule", "--quiet", "foreach", "--recursive", _HAS_OWN_WORK, check=False
        )
        nested += listing.text.splitlines() if listing.ok else links
    return list(dict.fromkeys(nested))


async def _gitlinks(checkout: Checkout) -> list[str]:
    """List the index's entries that are repositories, and are checked out."""
    rows = (await checkout.git.run("ls-files", "--stage", "-z")).fields
    paths = (row.partition("\t")[2] for row in rows if row.startswith(GITLINK))
    return [path for path in paths if (checkout.path / path / ".git").exists()]


async def save_commits(
    task: Task,
    checkout: Checkout,
    state: Snapshot,
    branch: str | None,
    pinned: Sequence[str],
    target_ref: str,
    unlanded: bool,
) -> str | None:
    """Put under one ref what would otherwise become unreachable, and return its name."""
    git, ref = checkout.git, f"{REFS}/saved/{task.branch}"
    # These refs belong to this worktree alone, and go with it.
    own_refs = (await git.text("for-each-ref", "--format=%(refname)", "refs/worktree")).split()
    visited = await git.run(
        "rev-list", "--walk-reflogs", "--ignore-missing", "HEAD", *own_refs, check=False
    )
    own_commits = (
        await git.run("rev-list", "--no-walk", *own_refs, "--", check=False)
        if own_refs
        else visited
    )
    heads = [state.head, *filter(None, [branch]), *visited.text.split(), *own_commits.text.split()]
    heads = list(dict.fromkeys(heads))
    asked = "\n".join([*heads, *(f"^{commit}" for commit in (task.base, *pinned))])
    unpinned = await git.run(
        *("rev-list", "--ignore-missing", "--no-merges", "--stdin"),
        *("--not", "--remotes", target_ref),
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


async def keep_ignored_files(task: Task, checkout: Checkout, provided: Sequence[str]) -> str | None:
    """Keep the files that git does not look at, since not all are caches: a .env, or notes.

    Of what the set-up made, only what has changed since is kept. They are linked, not moved, so a
    removal that fails leaves the worktree whole.
    """
    ignored = await checkout.git.ignored()
    for path in await _gitlinks(checkout):
        ignored += [f"{path}/{name}" for name in await Git(checkout.path / path).ignored()]
    names = [name.rstrip("/") for name in ignored]
    flags = (await checkout.git.run("ls-files", "-v", "-z")).fields
    names += [row[2:] for row in flags if row[0] != "H"]  # Assumed unchanged, or skipped.
    aside = checkout.leftovers
    # A change that seems older than the worktree was made after the clock was set back.
    made = (checkout.path / ".git").stat().st_ctime

    def link_all() -> None:
        for name in names:
            for file in _files(checkout.path / name):
                from_set_up = name in provided or str(file.relative_to(checkout.path)) in provided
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
