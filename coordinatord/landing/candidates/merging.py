"""Works out what a task's commit adds to another, settling the files that the queue owns.

Landing and `sync` both go through here, so they never disagree about a conflict.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio
from msgspec.structs import replace

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.git import trees
from coordinatord.git.clean_room import NEEDS_DRIVER
from coordinatord.git.commands import Change, Git, GitError, TreeEntry
from coordinatord.git.trees import BASE, OURS, THEIRS, File
from coordinatord.landing.candidates.work import Commit, Work
from coordinatord.store.outcomes import RESUBMIT, Refusal
from coordinatord.store.records import Rename, Submission
from coordinatord.tickets import counter, placeholders
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.setup import SETUP, SetUpFailed
from coordinatord.worktrees.workspace import FOR_MERGING, Workspace

REMOVED = "removed commits"


@dataclass
class Merged:
    onto: str
    base: str
    """`onto`, with what has already landed from this work added as parents."""
    commits: list[Commit]
    """The commits that are new."""
    git_merge: trees.Merge
    changes: dict[str, Change]
    conflicts: set[str]
    earlier: dict[str, Rename]
    options: tuple[str, ...]
    """What git was told, for a merge in a worktree to match."""
    settled: dict[str, TreeEntry | None] = field(default_factory=dict)
    """Where the result differs from git's own merge."""

    def settle(self, path: str, entry: TreeEntry | None) -> None:
        old = self.on_target(path)
        self.settled[path] = entry
        self.conflicts.discard(path)
        self.changes[path] = Change(old, entry)
        if old == entry:
            del self.changes[path]

    def on_target(self, path: str) -> TreeEntry | None:
        if path in self.changes:
            return self.changes[path].old
        return self.git_merge.conflicts.get(path, {}).get(OURS)

    @property
    def clean(self) -> bool:
        # Some conflicts, such as a folder that was split in two, name no file.
        return not self.conflicts and (self.git_merge.clean or bool(self.git_merge.conflicts))

    @property
    def empty(self) -> bool:
        return self.clean and not self.changes

    def insist(self, target: object) -> None:
        """Raise unless there is something to land, free of conflicts."""
        if not self.clean and "not found" in self.git_merge.stderr:
            cause = " ".join(self.git_merge.stderr.split())
            raise Error("missing_tool", f"A merge driver cannot run: {cause}", "Install it.")
        if not self.clean:
            files = sorted(self.conflicts)
            raise Refusal(
                "conflict",
                f"It conflicts with {target} in {some(files) or 'a renamed folder'}.",
                f"Run `agents-shim sync`, resolve the conflict, {RESUBMIT}.",
                files=files,
            )
        if not self.changes:
            raise Refusal(
                "nothing_to_land", f"{target} already has all of it.", "agents-shim finish"
            )


class Merger:
    def __init__(self, core: Core, allocator: TicketAllocator) -> None:
        self._core, self._allocator = core, allocator
        self._workspace, self._workspace_lock = Workspace(core.home, FOR_MERGING), anyio.Lock()

    async def merge(
        self, tip: str, work: Work, onto: str | None = None, ahead: Sequence[Submission] = ()
    ) -> Merged:
        """Merge into the tip, or into a candidate `onto` that holds the submissions `ahead`."""
        git, onto = self._core.room.git, onto or tip
        priors = self._priors(work, ahead)
        landings = {prior.commit: prior.landing for prior in priors}
        commits, latest = work.split({*landings, *self._core.store.fact(REMOVED, ())})
        # A squash shares no history with its commits. As parents they become the merge base,
        # so only what is new is merged. Once the task has merged the squash, git knows enough.
        parents = [
            commit
            for commit in latest
            if not (landing := landings.get(commit))
            or not await git.contains(work.commit, landing.commit)
        ]
        base = onto
        if parents:
            base = await trees.scaffold(git, f"{onto}^{{tree}}", [onto, *parents], "Mark as landed")
        earlier = {p: r for each in landings.values() if each for p, r in each.renames.items()}
        # Numbering renames folders, which must not make a later file in one of them a conflict.
        options = ("-c", "merge.directoryRenames=false") if earlier else ()
        try:
            made = await self._merge_trees(tip, base, work.commit, options)
        except GitError as error:
            if "unrelated histories" not in error.output:
                raise
            raise Refusal(
                "conflict",
                "It shares no history with the target.",
                f"Redo the change on the branch {work.task.branch}, {RESUBMIT}.",
            ) from None
        changes = await git.diff(onto, made.tree)
        merged = Merged(onto, base, commits, made, changes, set(made.conflicts), earlier, options)
        self._drop_generated(merged)
        await self._settle_counter(git, merged)
        if earlier:
            await self._follow_renames(git, merged, work.commit, priors[-1].commit)
        return merged

    async def _merge_trees(
        self, tip: str, ours: str, theirs: str, options: Sequence[str]
    ) -> trees.Merge:
        """Use the target's attributes and drivers. Only a merge driver needs a checkout."""
        room, generated = self._core.room, self._core.config.generated
        made = await trees.merge(await room.merging_git(tip), ours, theirs, *options)
        if NEEDS_DRIVER not in made.stderr or all(
            any(matcher(each.paths)(path) for each in generated) for path in made.conflicts
        ):
            return made
        async with self._workspace_lock:
            try:
                await self._workspace.prepare(tip)
            except SetUpFailed as failure:
                # Few drivers need the set-up, and the repair of a set-up has to be merged too.
                if failure.stage != SETUP:
                    raise
            with self._workspace.git_for_programs(GIT_OBJECT_DIRECTORY=str(room.objects)) as git:
                return await trees.merge(git, ours, theirs, *options)

    def _priors(self, work: Work, ahead: Sequence[Submission]) -> list[Submission]:
        """Return the landed submissions that are this task's, or that first landed its commits.

        Another task's is given with the newest commit that the two share.
        """
        store, history = self._core.store, tuple(commit.id for commit in work.commits)
        shared: defaultdict[int, set[str]] = defaultdict(set)
        for row in store.carried.find(commit=history):
            shared[row.submission].add(row.commit)
        table, priors, landed = store.submissions, [], set[str]()
        stored = *table.find(task_id=work.task.id), *table.find(id=tuple(shared))
        known = {each.id: each for each in (*stored, *ahead) if each.landing}
        for id, each in sorted(known.items()):
            if each.task_id == work.task.id:
                priors.append(each)
            elif first := shared[id] - landed:
                priors.append(replace(each, commit=min(first, key=history.index)))
            landed |= shared[id]
        return priors

    def _drop_generated(self, merged: Merged) -> None:
        for generated in self._core.config.generated:
            for path in filter(matcher(generated.paths), merged.changes.keys() | merged.conflicts):
                merged.settle(path, merged.on_target(path))

    async def _settle_counter(self, git: Git, merged: Merged) -> None:
        """Keep the target's numbers, and merge whatever else changed."""
        path = self._core.config.counter_file
        if not path or not (old := merged.on_target(path)):
            return
        versions = merged.git_merge.conflicts.get(path)
        base, new = (
            (versions.get(BASE), versions.get(THEIRS))
            if versions
            else (old, merged.changes[path].new)
        )
        ours, before, after = await git.read((old, base, new))
        try:
            numbers = counter.read(ours or b"")
        except counter.Unreadable:
            return  # This may be the repair.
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
                "bad_counter",
                f"With this change, the counter file {path} {problem}.",
                f"Correct or restore it, {RESUBMIT}.",
                files=[path],
            ) from None
        if after in (before, ours):
            merged.settle(path, old)
        elif after is not None:
            merged.settle(path, await trees.store(git, File(new.mode, after)))

    async def _follow_renames(self, git: Git, merged: Merged, commit: str, last: str) -> None:
        """Carry edits of a placeholder file over to the numbered file that it landed as."""
        touched = merged.changes.keys() | merged.conflicts
        for path, rename in merged.earlier.items():
            series, new_path = self._allocator.catalogue.get(rename.number.series), rename.path
            # A deletion leaves no trace in the merge, so look at all until the task has synced.
            if not series or (merged.base == merged.onto and touched.isdisjoint((path, new_path))):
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
