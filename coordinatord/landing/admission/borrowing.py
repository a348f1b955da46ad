"""Works out which commits of others a change would still bring, now that it is being built."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from agents_shim.text import some
from coordinatord.git.commands import Git
from coordinatord.landing.admission.folded import has_changes_of
from coordinatord.landing.change import ProposedChange
from coordinatord.store.database import Store
from coordinatord.store.records import Borrowed


async def unlanded_borrowings(git: Git, store: Store, change: ProposedChange) -> list[Borrowed]:
    folded = [
        each
        for each in change.work.submission.borrowed
        if each.is_folded and await has_changes_of(git, each.commit, change.changes)
    ]
    return [*await _carried_borrowings(git, store, change), *folded]


async def _carried_borrowings(git: Git, store: Store, change: ProposedChange) -> list[Borrowed]:
    submission, new = change.work.submission, [commit.id for commit in change.commits]
    borrowed = [each for each in submission.borrowed if each.commit in new]
    if lenders := {each.task_id for each in borrowed if each.task_id}:
        # Either task may have been rebased, which changes a commit's id and keeps its patch.
        landed = [
            commit
            for lender in lenders
            for each in store.submissions.of_task(lender)
            if each.landing
            for commit in store.carried.commits_of(each.id)
        ]
        patches = await _patch_ids(git, [*landed, *(each.commit for each in borrowed)])
        known = {patches[commit] for commit in landed if commit in patches}
        borrowed = [each for each in borrowed if patches.get(each.commit) not in known]
    if submission.target not in (None, str(change.config.target)):
        # Whatever it did not carry when it was submitted was on the target of that time.
        carried, source = store.carried.commits_of(submission.id), f"{submission.target}"
        borrowed += [Borrowed(commit, source) for commit in new if commit not in carried]
    if borrowed and change.config.queue.strategy == "squash":
        # Its content may have landed in a third task. Then nothing of it is left in the diff.
        asked = "".join(f"{each.commit}\n" for each in borrowed).encode()
        # For a merge commit, this lists the files that differ from git's own merge.
        listing = (
            *("log", "--stdin", "--no-walk", "--format=", "--no-show-signature"),
            *("--remerge-diff", "--root", "--no-renames", "--name-only", "-z"),
        )
        if change.changes.keys().isdisjoint((await git.run(*listing, stdin=asked)).fields):
            return []
    return borrowed


async def _patch_ids(git: Git, commits: Collection[str]) -> dict[str, str]:
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    diffs = await git.run("diff-tree", "--stdin", "-p", "--full-index", stdin=asked, check=False)
    rows = (await git.run("patch-id", "--stable", stdin=diffs.stdout)).text.splitlines()
    return {commit: patch for patch, commit in map(str.split, rows)}


def how_to_drop(change: ProposedChange, borrowed: Sequence[Borrowed]) -> str:
    if folded := [each.commit[:12] for each in borrowed if each.is_folded]:
        return f"take the changes of {some(folded)} out of your own commits"
    return f"run `{_command_to_drop(change, borrowed)}`"


def _command_to_drop(change: ProposedChange, borrowed: Sequence[Borrowed]) -> str:
    """Return a command that keeps all of the task's own commits, and no others."""
    theirs, target = {each.commit for each in borrowed}, change.config.target
    ids = [commit.id for commit in change.commits if len(commit.parents) < 2 or commit.id in theirs]
    own = [commit for commit in ids if commit not in theirs]
    if ids[: len(own)] == own:
        return f"git rebase --onto {target} {ids[len(own)][:12]}"
    picks = " ".join(commit[:12] for commit in reversed(own))
    return f"git checkout -B {change.work.task.branch} {target} && git cherry-pick {picks}"
