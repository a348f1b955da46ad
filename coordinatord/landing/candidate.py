"""Builds one candidate: merged, numbered, regenerated and committed."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio

from agents_shim.protocol import Error
from coordinatord.config import MAX_SLOTS, Config, Generated
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.git import trees
from coordinatord.git.commands import Change, Git, GitError, terminated
from coordinatord.landing import message
from coordinatord.landing.gates.runner import gates_due
from coordinatord.landing.merging import REMOVED, Merged, Merger
from coordinatord.landing.planner.terms import Verdict
from coordinatord.landing.work import Commit, Work
from coordinatord.refusal import RESUBMIT, Refusal
from coordinatord.store.records import Landing, Number, Submission
from coordinatord.tickets import numbering
from coordinatord.tickets.desk import Desk
from coordinatord.tickets.ledger import Ledger
from coordinatord.worktrees.checkout import Unprepared
from coordinatord.worktrees.workspace import Slot

SIGNING_SECONDS = 60.0
MAX_CHAIN = 128


@dataclass(frozen=True)
class Base:
    """What a candidate is built on: the target, or the candidate before it."""

    commit: str
    ledger: Ledger
    ahead: Sequence[Submission] = ()


@dataclass(eq=False)
class Candidate:
    work: Work
    parent: str
    tree: str
    landing: Landing
    gates: frozenset[str]
    """The gates that this submission's own changes call for."""
    unreserved: list[Number]
    as_base: Base
    verdict: Verdict | None = None
    broken: bool = False
    """A generator failed, so nothing can be built on it."""
    looked_up: bool = False
    refusal: Refusal | None = None
    """Why the remote would not take it."""

    @property
    def commit(self) -> str:
        return self.landing.commit


def generator_name(generated: Generated) -> str:
    return f"generator of {generated.paths[0]}"


async def committer(git: Git) -> str:
    """Return the settings that go into a commit."""
    return await git.config("--get-regexp", r"^(user|committer|gpg|commit)\.")


class Builder:
    def __init__(self, core: Core, config: Config, desk: Desk) -> None:
        self._core, self._config, self._desk = core, config, desk
        self._merger = Merger(core, desk)
        self._workshop = Slot(core, MAX_SLOTS)
        self._lock, self._signing = anyio.Lock(), False
        self._tip, self._git, self._committer = "", core.git, ""

    async def _settle_in(self, tip: str) -> Git:
        """Git takes merge attributes and drivers from where it runs, so run at the tip."""
        if tip != self._tip:
            git, common = self._core.git, self._core.layout.common
            self._committer, self._signing = await committer(git), await git.signs()
            names = await git.run("ls-tree", "-r", "-z", "--name-only", tip)
            if b".gitattributes\0" in names.stdout or (common / "info/attributes").exists():
                await self._workshop.checkout.move_to(tip)
                self._git = self._workshop.git
                # Few merges need the set-up, and its repair has to be merged too.
                with suppress(Unprepared):
                    await self._workshop.checkout.set_up()
            else:
                self._git = Git.bare(common)
            self._tip = tip
        return self._git

    async def are_stale(self, commits: Sequence[str]) -> bool:
        """No ref holds a candidate, so it can be pruned; and its committer can be corrected."""
        git, asked = self._core.git, "\n".join(commits).encode()
        found = await git.run("rev-list", "--no-walk", "--ignore-missing", "--stdin", stdin=asked)
        if len(found.text.split()) == len(set(commits)) and await committer(git) == self._committer:
            return False
        self._tip = ""
        return bool(commits)

    async def merge(self, tip: str, work: Work) -> Merged:
        async with self._lock:
            return await self._merger.merge(await self._settle_in(tip), tip, work)

    async def build(self, tip: str, base: Base, work: Work) -> Candidate:
        async with self._lock:
            try:
                return await self._build(await self._settle_in(tip), base, work)
            except (Error, anyio.get_cancelled_exc_class()):
                self._tip = ""  # The cause may be in the settings; read them again next time.
                raise

    async def _build(self, git: Git, base: Base, work: Work) -> Candidate:
        desk, squash = self._desk, self._config.queue.strategy == "squash"
        if not squash:
            self._refuse_removed(work)
        merged = await self._merger.merge(git, base.commit, work, base.ahead)
        merged.insist(self._config.target)
        numbered = await numbering.number(
            git, desk, base.ledger, merged.changes, work.task.name, merged.earlier
        )
        unreserved = [number for number in numbered.numbers if not desk.holder(number)]
        tree = await trees.edit(git, merged.git_merge.tree, {**merged.settled, **numbered.edits})
        tickets = [desk.catalogue[n.series].ticket(n.number) for n in numbered.numbers]
        commits = message.authored(merged.commits or work.commits)
        text = message.compose(commits, work.task.name, tickets, squash)
        if len(tickets) == 1:
            text = text.replace(desk.catalogue[numbered.numbers[0].series].placeholder, tickets[0])
        parents = [base.commit] if squash else [base.commit, work.commit]
        # One date for both commits, so that a generator reads the history that will land.
        commit_of = partial(self._commit, parents, text, commits[0], time.strftime("@%s %z"))
        commit = await commit_of(tree)
        changes = merged.changes | dict.fromkeys(numbered.edits, Change(None, None))
        failure = None
        if self._config.generated:
            failure, regenerated = await self._regenerate(commit, self._config.generated)
            if not failure and regenerated != tree:
                changes |= await git.diff(tree, regenerated)
                tree, commit = regenerated, await commit_of(regenerated)
        landing = Landing(work.id, commit, numbered.numbers, tickets, numbered.renames)
        itself = Submission(work.id, work.task.id, work.task.name, work.commit, 0, landing=landing)
        as_base = Base(commit, numbered.ledger, [*base.ahead[-MAX_CHAIN:], itself])
        gates = gates_due(self._config, changes)
        return Candidate(
            work, base.commit, tree, landing, gates, unreserved, as_base, failure, bool(failure)
        )

    def _refuse_removed(self, work: Work) -> None:
        removed = set(self._core.store.fact(REMOVED, ()))
        if newest := next((commit.id for commit in work.commits if commit.id in removed), None):
            target = self._config.target
            raise Refusal(
                "conflict",
                f"It holds commits that were removed from {target}.",
                f"Run `git rebase --onto {target} {newest[:12]}`, {RESUBMIT}.",
            )

    async def _commit(self, parents: list[str], text: str, by: Commit, date: str, tree: str) -> str:
        try:
            made = await self._core.git.run(
                *("-c", "i18n.commitEncoding=UTF-8", "commit-tree", tree),
                *(word for parent in parents for word in ("-p", parent)),
                *(["-S"] if self._signing else []),
                stdin=os.fsencode(text),
                env={
                    "GIT_AUTHOR_NAME": by.name or "unknown",
                    "GIT_COMMITTER_DATE": date,
                    "GIT_AUTHOR_EMAIL": by.email,
                    "GIT_AUTHOR_DATE": f"@{by.date}" if by.date else "",
                },
                timeout=SIGNING_SECONDS,
            )
        except GitError as error:
            doing = "signed" if self._signing else "made"
            raise Error(
                "cannot_commit",
                f"Commits cannot be {doing}: {' '.join(error.output.split())}",
                "Repair git's identity or signing settings; `coordinatord doctor` checks them.",
            ) from None
        return made.text

    async def _regenerate(
        self, commit: str, generators: Sequence[Generated]
    ) -> tuple[Verdict | None, str]:
        """Run generators on a commit. Return the failure, or else the tree with their output."""
        slot = self._workshop
        try:
            await slot.prepare(commit)
        except Unprepared as failure:
            return Verdict(failure.stage, ending=failure.ending, output=failure.output), ""
        for generated in generators:
            done = await slot.run(generated.run, generated.timeout)
            if not done.ok:
                return Verdict(generator_name(generated), ending=done.ending, output=done.tail), ""
        # Whatever else they touched, staged or committed stays out.
        await slot.git.run("reset", "--quiet", commit, "--")
        listed = await slot.git.run(
            "ls-files", "-z", "--modified", "--others", "--exclude-standard"
        )
        owned = [p for p in listed.fields if any(matcher(g.paths)(p) for g in generators)]
        paths = terminated(owned)
        await slot.git.run("update-index", "--add", "--remove", "-z", "--stdin", stdin=paths)
        return None, await slot.git.text("write-tree")

    async def control(self, tip: str, name: str) -> Verdict | None:
        """Run the generators on the target itself, if `name` is one of them."""
        if name not in map(generator_name, self._config.generated):
            return None
        async with self._lock:
            failure, _ = await self._regenerate(tip, self._config.generated)
        return failure or Verdict()
