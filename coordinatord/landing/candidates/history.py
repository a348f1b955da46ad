"""Works out which part of a task's history has already landed, and in what form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coordinatord.git.commands import Git
from coordinatord.landing.change import Commit, Work, read_commits
from coordinatord.store.database import Store
from coordinatord.store.records import Landing, Rename, Submission

# A draft is looked for in this many of a submission's newest commits.
MAX_VERSIONS = 200


class Prior(NamedTuple):
    """A landing that holds some of the work."""

    commit: str
    """The newest of the work's own commits that it holds."""
    landing: Landing
    is_own: bool


class LandedDraft(NamedTuple):
    rename: Rename
    commit: str
    """The commit in which the draft stands as it was when it landed."""


class LandedHistory:
    """Answers questions about one target's landings. `ahead` are those of the candidates before."""

    def __init__(
        self, store: Store, git: Git, target: str, onto: str, ahead: Sequence[Submission]
    ) -> None:
        self._store, self._git, self._target = store, git, target
        self._onto, self._ahead = onto, ahead

    async def _landed_here(self, stored: Sequence[Submission]) -> list[tuple[Submission, Landing]]:
        """Leave out what landed on an earlier target, unless this one has it too."""
        found = {}
        for each in stored:
            if not each.landing:
                continue
            is_here = each.target in (None, self._target)
            if is_here or await self._git.contains(self._onto, each.landing.commit):
                found[each.id] = each, each.landing
        found |= {each.id: (each, each.landing) for each in self._ahead if each.landing}
        return [found[id] for id in sorted(found)]

    async def priors(self, work: Work) -> list[Prior]:
        """Return the task's own landings, and those that first landed any of its commits."""
        history = [commit.id for commit in work.commits]
        shared: defaultdict[int, set[str]] = defaultdict(set)
        for row in self._store.carried.of_commits(history):
            shared[row.submission].add(row.commit)
        table = self._store.submissions
        priors: list[Prior] = []
        landed: set[str] = set()
        for each, landing in await self._landed_here(
            [*table.of_task(work.task.id), *table.with_ids(shared)]
        ):
            if each.task_id == work.task.id:
                priors.append(Prior(each.commit, landing, is_own=True))
            elif first_landed_here := shared[each.id] - landed:
                newest = min(first_landed_here, key=history.index)
                priors.append(Prior(newest, landing, is_own=False))
            landed |= shared[each.id]
        return priors

    async def rewritten_origin(self, work: Work) -> Prior | None:
        """Return the landing of the task that the work builds on, if that task rewrote its commits.

        The commit at which the work began then counts as landed. So only the task's own changes
        are merged, as with `git rebase --onto`, and nothing returns that the other task took out.
        """
        origin = work.task.builds_on
        if not origin or all(commit.id != origin.commit for commit in work.commits):
            return None
        theirs = [
            (each, landing)
            for each, landing in await self._landed_here(
                self._store.submissions.of_task(origin.task_id)
            )
            if each.task_id == origin.task_id and each.submitted > work.task.started
        ]
        if not theirs or await self._git.contains(theirs[0][0].commit, origin.commit):
            return None
        return Prior(origin.commit, theirs[0][1], is_own=False)

    async def unseen_revert(self, work: Work, priors: Sequence[Prior]) -> str | None:
        """Return the commit that reverted something the work stands on, unless it has merged that.

        Only what is new in it would land, and so its task would be on the target in part.
        """
        table, tasks = self._store.submissions, self._store.tasks
        stands_on = table.with_ids([prior.landing.submission for prior in priors])
        if lender := work.task.builds_on:
            stands_on += [
                each
                for each in table.of_task(lender.task_id)
                if (each.decided or 0) > work.task.started
            ]
        reverts = table.with_ids({each.reverted_by for each in stands_on if each.reverted_by})
        ids = {each.id for each in stands_on}
        for each in self._ahead if ids else ():
            if (asked := tasks[each.task_id].revert) and ids.intersection(asked.submissions):
                reverts.append(each)
        for landing in (each.landing for each in reverts if each.landing):
            is_in_force = await self._git.contains(self._onto, landing.commit)
            if is_in_force and not await self._git.contains(work.commit, landing.commit):
                return landing.commit
        return None

    async def is_written_anew(self, work: Work, path: str, landed: Rename) -> bool:
        """Say whether a draft only has the name of an earlier one, whose article is gone."""
        (article,) = await self._git.describe([f"{self._onto}:{landed.path}"])
        if article:
            return False
        added_in = await self._git.text(
            *("log", "-1", "--no-show-signature", "--format=%H", "--no-merges", "--no-follow"),
            *("--diff-filter=A", work.commit, "--", f":(literal){path}"),
        )
        first_version = [commit for commit in work.commits if commit.id == added_in]
        return bool(first_version) and not await self.copied_drafts(first_version, [path])

    async def copied_drafts(
        self, commits: Sequence[Commit], paths: Collection[str]
    ) -> dict[str, LandedDraft]:
        """Find the drafts that have landed, where one of the commits has a copy of the same text.

        A cherry-pick or a rebase gives a commit a new id, but keeps its files' ids, and its
        identity even if the other task has amended it since.
        """
        found = {}
        own_commits = [commit.id for commit in commits[:MAX_VERSIONS]]
        for each, landing in await self._landed_here(self._store.submissions.that_numbered(paths)):
            if not (same_names := landing.renames.keys() & set(paths)):
                continue
            their_commits = [each.commit, *self._store.carried.commits_of(each.id)[:MAX_VERSIONS]]
            identities = {
                commit.identity
                for commit in await read_commits(
                    self._git, "--no-walk", "--ignore-missing", *their_commits
                )
            }
            for path in same_names:
                theirs = await self._git.describe(f"{commit}:{path}" for commit in their_commits)
                ours = await self._git.describe(f"{commit}:{path}" for commit in own_commits)
                for commit, version in zip(commits, ours, strict=False):
                    if version and (version in theirs or commit.identity in identities):
                        found[path] = LandedDraft(landing.renames[path], commit.id)
                        break
        return found
