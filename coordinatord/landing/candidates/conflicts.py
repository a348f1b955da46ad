"""Settles the conflicts that need no judgement, and those that need a tool."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import anyio

from agents_shim.protocol import Error
from agents_shim.supervisor import NOT_FOUND
from coordinatord import toolchains
from coordinatord.git import trees
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import Git, TreeEntry, terminated
from coordinatord.git.trees import BASE, OURS, THEIRS, File
from coordinatord.landing.candidates import common_base
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.candidates.resolve import resolve
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement, Versions
from coordinatord.landing.change import Work
from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import LockVersions
from coordinatord.worktrees.setup import SETUP, SetUpFailed
from coordinatord.worktrees.workspace import Workspace

LOCK_SECONDS = 600.0
# A branch's own bad address looks like an outage, so after this long it gets its conflict back.
MAX_OUTAGE_SECONDS = 3600.0
_MAX_REMEMBERED = 1000
_NETWORK_TROUBLE = re.compile(
    r"(?i)ECONN|ENOTFOUND|ETIMEDOUT|EAI_AGAIN|connection (refused|reset|error)|timed out"
    r"|could(n't| not) (resolve|connect)|failed to (fetch|connect)|dial tcp|\b50[234]\b"
)


class ConflictSettler:
    """Owns the workspace in which merge drivers and lock-file tools run."""

    def __init__(self, room: CleanRoom, workspace: Workspace) -> None:
        self._room, self._git = room, room.git
        self._workspace, self._lock = workspace, anyio.Lock()
        # A candidate is often rebuilt with the same three versions of a file.
        self._remembered: dict[object, TreeEntry | str] = {}
        """Each merged file, or else the reason why it needs judgement."""
        self._first_failures: dict[int, float] = {}

    async def merge_with_drivers(
        self, tip: str, ours: str, theirs: str, options: Sequence[str]
    ) -> trees.Merge:
        async with self._lock:
            try:
                await self._workspace.prepare(tip)
            except SetUpFailed as failure:
                # Few drivers need the set-up, and the repair of a set-up has to be merged too.
                if failure.stage != SETUP:
                    raise
            with self._workspace.git_for_programs(
                GIT_OBJECT_DIRECTORY=str(self._room.objects)
            ) as git:
                return await trees.merge(git, ours, theirs, *options)

    async def settle(self, merged: Merged, work: Work, attributes: Git, runs_tools: bool) -> None:
        """Without `runs_tools`, a lock file is assumed to be mergeable, and is left as it is."""
        both_changed = {
            path: versions
            for path, versions in merged.git_merge.conflicts.items()
            if path in merged.conflicts and _can_be_merged(versions)
        }
        locks = [path for path in both_changed if toolchains.owner_of_lock_file(path)]
        texts = await _merged_as_text(attributes, [p for p in both_changed if p not in locks])
        for path in merged.conflicts.difference(texts):
            if path in locks:
                merged.why_unsettled[path] = "a lock file is merged only once all others are"
            elif path in both_changed:
                merged.why_unsettled[path] = "its `merge` attribute decides how it is merged"
            else:
                merged.why_unsettled[path] = (
                    "it was deleted or renamed, or its type or mode changed"
                )
        for path in texts:
            await self._settle_file(merged, work, attributes, path)
        # A lock file is made from the manifests, so those must have merged.
        if merged.conflicts == set(locks):
            if not runs_tools:
                merged.conflicts.clear()
                merged.needs_tools |= bool(locks)
            for path in locks if runs_tools else ():
                await self._settle_file(merged, work, attributes, path)

    async def _settle_file(self, merged: Merged, work: Work, attributes: Git, path: str) -> None:
        versions = merged.git_merge.conflicts[path]
        base, ours, theirs = (versions.get(stage) for stage in (BASE, OURS, THEIRS))
        # A lock file also depends on the manifests, which are among the other changes.
        others = [change for name, change in merged.changes.items() if name != path]
        is_revert = bool(work.task.revert)
        key = (
            path,
            base,
            ours,
            theirs,
            is_revert,
            *(others if toolchains.owner_of_lock_file(path) else ()),
        )
        if key not in self._remembered:
            contents = [content or b"" for content in await self._git.read((base, ours, theirs))]
            try:
                if toolchains.owner_of_lock_file(path):
                    if common_base.has_conflict(contents[0]):
                        contents[0] = await common_base.on_target(
                            attributes, merged.base, work.commit, path
                        )
                    content = await self._merge_lock_file(merged, path, LockVersions(*contents))
                    if content is None:
                        merged.why_unsettled[path] = "its package manager could not merge it"
                        return  # The cause may have been the network, so this is not remembered.
                elif not base:
                    raise NeedsJudgement("both sides added the file")
                else:
                    if common_base.has_conflict(contents[0]):
                        contents[0] = await common_base.settled(
                            attributes, merged.base, work.commit, path
                        )
                    texts = Versions(*contents)
                    content = await resolve(self._git, path, *texts, is_revert=is_revert)
                self._remember(
                    key, await trees.store(self._git, File(versions[OURS].mode, content))
                )
            except NeedsJudgement as why:
                self._remember(key, str(why))
        if isinstance(result := self._remembered[key], str):
            merged.why_unsettled[path] = result
        else:
            merged.settle(path, result)
            merged.resolved.append(path)

    def _remember(self, key: object, result: TreeEntry | str) -> None:
        if len(self._remembered) > _MAX_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = result

    async def _merge_lock_file(
        self, merged: Merged, path: str, versions: LockVersions
    ) -> bytes | None:
        toolchain, workspace = toolchains.owner_of_lock_file(path), self._workspace
        assert toolchain

        async def run(argv: Sequence[str], folder: Path) -> Finished:
            return await workspace.run(argv, LOCK_SECONDS, folder=folder)

        unmerged = {other: merged.on_target(other) for other in merged.conflicts}
        tree = await trees.edit(self._git, merged.git_merge.tree, {**merged.settled, **unmerged})
        async with self._lock:
            await workspace.prepare(
                await trees.scaffold(self._git, tree, [merged.onto]), with_command=False
            )
            done = await toolchain.merge_lock_file(workspace.path / path, versions, run)
            if done.ok:
                return (workspace.path / path).read_bytes()
        first_failed = self._first_failures.setdefault(hash(versions), anyio.current_time())
        is_outage = done.status is None or _NETWORK_TROUBLE.search(done.tail)
        may_still_heal = anyio.current_time() - first_failed < MAX_OUTAGE_SECONDS
        if done.status == NOT_FOUND or (is_outage and may_still_heal):
            raise Error(
                "missing_tool" if done.status == NOT_FOUND else "registry_unreachable",
                f"{path} cannot be merged now, since its tool {done.ending}.\n{done.tail}",
                "Check the tool and the network; the queue resumes by itself.",
            )
        return None


def _can_be_merged(versions: dict[int, TreeEntry]) -> bool:
    ours, theirs = versions.get(OURS), versions.get(THEIRS)
    return bool(ours and theirs and ours.is_file and ours.mode == theirs.mode)


async def _merged_as_text(git: Git, paths: Sequence[str]) -> list[str]:
    """Leave out the files for which the repository has a merge driver, or forbids merging."""
    if not paths:
        return []
    fields = (await git.run("check-attr", "-z", "--stdin", "merge", stdin=terminated(paths))).fields
    values = zip(fields[::3], fields[2::3], strict=True)
    return [path for path, value in values if value in ("unspecified", "set", "text")]
