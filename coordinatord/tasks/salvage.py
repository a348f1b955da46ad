"""Saves what removing a worktree would destroy."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import anyio.to_thread

from coordinatord import toolchains
from coordinatord.git import trees
from coordinatord.git.commands import GITLINK, Git
from coordinatord.store.records import Task
from coordinatord.system.files import FINDER_FILE, is_finder_file
from coordinatord.system.layout import REFS
from coordinatord.system.patterns import matcher
from coordinatord.tasks.snapshot import Snapshot
from coordinatord.worktrees.checkout import Checkout

# Prints a submodule's path if it has changes, a stash, or commits that its remote lacks.
_HAS_OWN_WORK = (
    f'test -z "$(git status --porcelain -uall ":!*{FINDER_FILE}";'
    ' git rev-list -1 --all --not --remotes --tags)" || echo "$displaypath"'
)


async def repositories_with_own_work(checkout: Checkout, state: Snapshot) -> list[str]:
    """List the repositories inside a worktree that are not ignored, and may hold unpushed work."""
    git = checkout.git
    nested = [path for path in state.untracked if path.endswith("/")]
    # In a submodule that git made, `.git` is a file. If it is a folder, someone ran `git init` or
    # `git clone` there, and `git submodule foreach` may not know the repository.
    links = await _gitlinks(checkout)
    # Git does not mention a repository that was made inside a tracked folder.
    folders = (await git.run("ls-tree", "-r", "-d", "-z", "--name-only", "HEAD")).fields
    made_by_hand = [path for path in {*links, *folders} if (checkout.path / path / ".git").is_dir()]
    for path in made_by_hand:
        # Run the same shell test through an alias. Here a tag does not prove a commit was pushed.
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
    """Save a task's commits and uncommitted changes under one ref, and return the ref's name.

    `pinned` are the task's submitted commits, which other refs already keep. `unlanded` says that
    the task has work that did not land. Return None if there is nothing to save.
    """
    git, ref = checkout.git, f"{REFS}/saved/{task.branch}"
    # Refs under refs/worktree are deleted with the worktree, and so are the reflogs.
    own_refs = (await git.text("for-each-ref", "--format=%(refname)", "refs/worktree")).split()
    in_reflogs = await git.run(
        "rev-list", "--walk-reflogs", "--ignore-missing", "HEAD", *own_refs, check=False
    )
    heads = [state.head, *filter(None, [branch]), *in_reflogs.text.split()]
    if own_refs:
        own_commits = await git.run("rev-list", "--no-walk", *own_refs, "--", check=False)
        heads += own_commits.text.split()
    heads = list(dict.fromkeys(heads))
    revisions = "\n".join([*heads, *(f"^{commit}" for commit in (task.base, *pinned))])
    would_be_lost = await git.run(
        *("rev-list", "--ignore-missing", "--no-merges", "--stdin"),
        *("--not", "--remotes", target_ref),
        stdin=revisions.encode(),
    )
    if not (unlanded or would_be_lost.text):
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


async def keep_ignored_files(
    task: Task, checkout: Checkout, provided: Sequence[str], also: Sequence[str]
) -> str | None:
    """Keep the ignored files, since some are not caches: for example a .env file, or notes.

    `provided` names what the daemon copied in or the set-up made. Such a file is kept only if it
    changed after the task started. Files are hard-linked, not moved, so a removal that fails leaves
    the worktree complete. `also` names other files to keep. Return the folder that holds them, if
    there are any.
    """
    ignored = await checkout.git.ignored()
    for path in await _gitlinks(checkout):
        ignored += [f"{path}/{name}" for name in await Git(checkout.path / path).ignored()]
    names = [name.rstrip("/") for name in (*ignored, *also)]
    flags = (await checkout.git.run("ls-files", "-v", "-z")).fields
    names += [row[2:] for row in flags if row[0] != "H"]  # Assumed unchanged, or skipped.
    destination = checkout.leftovers
    # A file can seem older than its worktree only if the clock was set back. It is then kept.
    worktree_created = (checkout.path / ".git").stat().st_ctime
    is_disposable = matcher(tuple(p for each in toolchains.ALL for p in each.disposable_files))

    def is_unchanged(file: Path) -> bool:
        stat = file.lstat()
        # Installers link files to a store, and each new link elsewhere changes the ctime.
        changed = stat.st_ctime if stat.st_nlink == 1 else stat.st_mtime
        return worktree_created <= stat.st_ctime and changed < task.started

    def link_all() -> None:
        # In a sparse checkout most names are absent, and this is the quickest way to pass them.
        for name in (each for each in names if os.path.lexists(f"{checkout.path}/{each}")):
            for file in _files(checkout.path / name):
                path = str(file.relative_to(checkout.path))
                from_set_up = name in provided or path in provided
                if not ((from_set_up and is_unchanged(file)) or is_disposable(path)):
                    kept = destination / path
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    kept.unlink(missing_ok=True)
                    _link_or_copy(file, kept)
                    # Git knows a repository by this folder, which `git gc` can leave empty.
                    if file.name == "HEAD" and (file.parent / "refs").is_dir():
                        (kept.parent / "refs").mkdir(exist_ok=True)

    await anyio.to_thread.run_sync(link_all)
    return str(destination) if destination.exists() else None


def _link_or_copy(file: Path, kept: Path) -> None:
    try:
        os.link(file, kept, follow_symlinks=False)
    except OSError:  # Some disks have no hard links, and Linux refuses one to another user's file.
        shutil.copy2(file, kept, follow_symlinks=False)


def _files(path: Path) -> Iterator[Path]:
    if is_finder_file(path):
        return
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            yield from _files(child)
