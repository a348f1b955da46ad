"""Works out what a submission adds to the target, or to the candidate ahead of it.

Landing and `sync` both go through here, so they never disagree about a conflict.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from coordinatord.config.in_force import Settings
from coordinatord.git import trees
from coordinatord.git.clean_room import NEEDS_DRIVER, CleanRoom
from coordinatord.git.commands import Change, GitError
from coordinatord.landing.candidates import hidden_conflicts, queue_files
from coordinatord.landing.candidates.conflicts import ConflictSettler
from coordinatord.landing.candidates.history import LandedDraft, LandedHistory, Prior
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.change import Work, read_commits
from coordinatord.store.database import Store
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal, State
from coordinatord.store.records import Submission
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.workspace import Workspace


def _require_no_later_version(work: Work, priors: Sequence[Prior]) -> None:
    """Cancel a submission if a later one of its task lands first.

    That can happen because a submission is not replaced while it is being pushed. Merged after the
    later one, it would look like an amend, and remove the later work from the target.
    """
    is_stored = work.id > 0
    if is_stored and any(each.is_own and each.landing.submission > work.id for each in priors):
        text = "Replaced by a later submission of its task."
        raise Refusal(Reason.SUPERSEDED, text, "agents-shim wait", State.CANCELLED)


class Merger:
    """Owns the one way in which a submission is merged."""

    def __init__(
        self,
        room: CleanRoom,
        store: Store,
        settings: Settings,
        allocator: TicketAllocator,
        workspace: Workspace,
    ) -> None:
        self._room, self._git, self._store = room, room.git, store
        self._settings, self._allocator = settings, allocator
        self._settler = ConflictSettler(room, workspace)

    async def merge(
        self,
        tip: str,
        work: Work,
        onto: str | None = None,
        ahead: Sequence[Submission] = (),
        runs_tools: bool = True,
    ) -> Merged:
        """Merge into the tip, or into a candidate `onto` that holds the submissions `ahead`.

        Without `runs_tools` the answer is quick, and assumes that merge drivers and lock-file
        tools would succeed.
        """
        git, config, onto = self._git, self._settings.config, onto or tip
        history = LandedHistory(self._store, git, str(config.target), onto, ahead)
        priors, removed = await history.priors(work), self._store.facts.removed_commits.get()
        _require_no_later_version(work, priors)
        # With merge commits, the old version would land after all, in the history.
        if config.queue.strategy == "squash" and (origin := await history.rewritten_origin(work)):
            priors.insert(0, origin)
        commits, latest = work.split({*(prior.commit for prior in priors), *removed})
        base = await self._with_landed_parents(onto, work, latest, priors)
        drafts = {
            path: LandedDraft(rename, priors[-1].commit)
            for prior in priors
            for path, rename in prior.landing.renames.items()
        }
        # Numbering renames folders, which must not make a later file in one of them a conflict.
        options = ("-c", "merge.directoryRenames=false") if drafts else ()
        made = await self._merge_trees(tip, base, work, options, runs_tools)
        changes = await git.diff(onto, made.tree)
        merged = Merged(onto, base, commits, made, changes, set(made.conflicts), {}, options)
        merged.unseen_revert = await history.unseen_revert(work, priors)
        if NEEDS_DRIVER in made.stderr and not runs_tools:
            merged.conflicts.clear()
            merged.needs_tools = True

        last_own = next((prior for prior in reversed(priors) if prior.is_own), None)
        is_rewritten = False
        if (
            last_own
            and last_own.landing.commit not in removed
            and await self._has_lost(work, last_own)
        ):
            is_rewritten = True
            numbered = await self._names_of_live_articles(onto, drafts)
            await self._apply_rewrite(tip, merged, work, last_own, numbered)
        if new_drafts := [
            p for p in changes if p not in drafts and self._allocator.catalogue.covering(p)
        ]:
            drafts |= await history.copied_drafts(work.commits, new_drafts)
        for path in drafts.keys() & changes.keys():
            if await history.is_written_anew(work, path, drafts[path].rename):
                del drafts[path]
        merged.earlier = {path: draft.rename for path, draft in drafts.items()}

        queue_files.keep_generated_files(config, merged)
        await queue_files.settle_counter(git, config.counter_file, merged)
        has_synced = (
            base == onto and not is_rewritten and await self._has_merged_its_numbering(work, priors)
        )
        await queue_files.follow_renames(
            git, self._allocator.catalogue, merged, work.commit, drafts, has_synced
        )
        if merged.conflicts and config.queue.resolve:
            await self._settler.settle(merged, work, await self._room.merging_git(tip), runs_tools)
        await hidden_conflicts.mark_repeated_keys(git, merged, work.commit)
        return merged

    async def _with_landed_parents(
        self, onto: str, work: Work, latest: Sequence[str], priors: Sequence[Prior]
    ) -> str:
        """Return a commit with the files of `onto`, whose history includes what has landed.

        A squash shares no history with its commits. As parents they become the merge base, so only
        what is new is merged. Once the task has merged the squash, git needs no such help.
        """
        squashes = {prior.commit: prior.landing.commit for prior in priors}
        parents = [
            commit
            for commit in latest
            if commit not in squashes or not await self._git.contains(work.commit, squashes[commit])
        ]
        if not parents:
            return onto
        return await trees.scaffold(
            self._git, f"{onto}^{{tree}}", [onto, *parents], "Mark as landed"
        )

    async def _merge_trees(
        self, tip: str, ours: str, work: Work, options: Sequence[str], runs_tools: bool
    ) -> trees.Merge:
        """Use the target's attributes and drivers. Only a merge driver needs a checkout."""
        try:
            made = await trees.merge(await self._room.merging_git(tip), ours, work.commit, *options)
        except GitError as error:
            if "unrelated histories" not in error.output:
                raise
            raise Refusal(
                Reason.CONFLICT,
                "It shares no history with the target.",
                f"Redo the change on the branch {work.task.branch}, {RESUBMIT}.",
            ) from None
        only_generated = all(
            queue_files.is_generated(self._settings.config, p) for p in made.conflicts
        )
        if NEEDS_DRIVER in made.stderr and runs_tools and not only_generated:
            return await self._settler.merge_with_drivers(tip, ours, work.commit, options)
        return made

    async def _has_merged_its_numbering(self, work: Work, priors: Sequence[Prior]) -> bool:
        """Say whether the work has merged the last landing that numbered one of its drafts."""
        numbering = [each.landing for each in priors if each.is_own and each.landing.renames]
        return not numbering or await self._git.contains(work.commit, numbering[-1].commit)

    async def _has_lost(self, work: Work, landed: Prior) -> bool:
        """Say whether an amend, reset or rebase has taken a landed commit out of the history."""
        if any(commit.id == landed.commit for commit in work.commits):
            return False
        for commit in (landed.landing.commit, landed.commit):
            if await self._git.contains(work.commit, commit):
                return False
        return True

    async def _is_revision(
        self, work: Work, landed: Prior, fork: str, meant_then: Mapping[str, Change]
    ) -> bool:
        """Tell a new version of the landed work from new work that started at an older commit."""
        before = await read_commits(self._git, landed.commit, f"^{fork}")
        lost = {commit.id for commit in before} - {commit.id for commit in work.commits}
        carriers = {row.submission for row in self._store.carried.of_commits(lost)}
        for each in self._store.submissions.with_ids(carriers):
            if each.landing and each.task_id != work.task.id:
                return False  # It would take back what another task has landed.
        meant_now = await self._git.diff(fork, work.commit)
        if meant_then.keys().isdisjoint(meant_now):
            return False
        # An amend keeps the author's date, and a soft reset keeps some file as it was.
        authored = {(commit.email, commit.date) for commit in before}
        return any((commit.email, commit.date) in authored for commit in work.commits) or any(
            meant_now.get(path) == change for path, change in meant_then.items()
        )

    async def _names_of_live_articles(
        self, onto: str, drafts: Mapping[str, LandedDraft]
    ) -> set[str]:
        """Return both names of each draft, unless its article has been deleted or moved since.

        Such a draft is merged like any other file, so it does not come back under a new number.
        """
        names = [(path, draft.rename.path) for path, draft in drafts.items()]
        found = await self._git.describe(f"{onto}:{numbered}" for _, numbered in names)
        return {name for both, file in zip(names, found, strict=True) if file for name in both}

    async def _apply_rewrite(
        self, tip: str, merged: Merged, work: Work, landed: Prior, numbered: set[str]
    ) -> None:
        """Land the difference between what the task meant then and what it means now.

        Git's own merge would only add to the earlier landing, and so lose every removal.
        """
        git = self._git
        merging_git = await self._room.merging_git(tip)
        # The task may have been rebased too, so first move its earlier version to the same fork.
        fork = await git.text("merge-base", merged.onto, work.commit)
        if await git.contains(fork, landed.landing.commit):
            return
        then = await trees.merge(merging_git, fork, landed.commit)
        meant_then = await git.diff(fork, then.tree)
        if not (then.clean and await self._is_revision(work, landed, fork, meant_then)):
            merged.dropped_landing = landed.landing.commit
            return
        ancestor = await trees.scaffold(git, then.tree, [])
        ours, theirs = [
            await trees.scaffold(git, f"{commit}^{{tree}}", [ancestor])
            for commit in (merged.onto, work.commit)
        ]
        meant = await trees.merge(merging_git, ours, theirs)
        for path, change in (await git.diff(merged.git_merge.tree, meant.tree)).items():
            if path not in numbered:
                on_target = (
                    merged.on_target(path)
                    if path in {*merged.changes, *merged.conflicts}
                    else change.old
                )
                merged.changes[path] = Change(on_target, change.old)
                merged.settle(path, change.new)
                merged.rewritten.append(path)
        merged.conflicts |= meant.conflicts.keys() - numbered
