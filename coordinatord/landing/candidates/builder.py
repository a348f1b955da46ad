"""Builds one candidate: merged, numbered, regenerated and committed."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import anyio

from agents_shim.protocol import Error
from coordinatord.config import Config
from coordinatord.core import Core
from coordinatord.git import trees
from coordinatord.git.commands import Change, GitError
from coordinatord.landing.candidates import message
from coordinatord.landing.candidates.finishing import PRE_COMMIT, Finishing, generator_name
from coordinatord.landing.candidates.merging import REMOVED, Merger
from coordinatord.landing.candidates.work import Commit, Work
from coordinatord.landing.gates.runner import Subject, confirm_from_nothing, gates_due
from coordinatord.landing.planner.terms import Verdict
from coordinatord.store.outcomes import RESUBMIT, Refusal
from coordinatord.store.records import Landing, Number, Submission
from coordinatord.tickets import numbering
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.tickets.ledger import Ledger
from coordinatord.worktrees.setup import digest
from coordinatord.worktrees.workspace import Workspace

SIGNING_SECONDS = 60.0
MAX_CHAIN = 128


@dataclass(frozen=True)
class Base:
    """What a candidate is built on: the target, or the candidate before it."""

    commit: str
    ledger: Ledger
    ahead: Sequence[Submission] = ()
    fingerprint: str | None = None
    """A candidate's stands in for its commit id, which depends on when it was built."""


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
    """A generator or the pre-commit hook failed, so nothing can be built on it."""
    looked_up: bool = False
    refusal: Refusal | None = None
    """Why the remote would not take it."""

    @property
    def commit(self) -> str:
        return self.landing.commit

    @property
    def subject(self) -> Subject:
        return Subject(self.commit, self.tree, self.as_base.fingerprint or self.commit)


class CandidateBuilder:
    """Owns the making of candidates, under one config."""

    def __init__(
        self,
        core: Core,
        config: Config,
        allocator: TicketAllocator,
        merger: Merger,
        workspace: Workspace,
    ) -> None:
        self._core, self._config, self._allocator, self._merger = core, config, allocator, merger
        self._git, self._workspace = core.room.git, workspace
        self._finishing = Finishing(core, config, workspace)
        self._lock = anyio.Lock()
        self._signing: bool | None = None

    async def build(self, tip: str, base: Base, work: Work) -> Candidate:
        async with self._lock:
            if self._signing is None:
                self._signing = await self._git.signs()
            return await self._build(tip, base, work)

    async def _build(self, tip: str, base: Base, work: Work) -> Candidate:
        git = self._git
        allocator, squash = self._allocator, self._config.queue.strategy == "squash"
        if not squash:
            self._refuse_removed(work)
        merged = await self._merger.merge(tip, work, base.commit, base.ahead)
        merged.insist(self._config.target)
        numbered = await numbering.number(
            git, allocator, base.ledger, merged.changes, work.task.name, merged.earlier
        )
        unreserved = [number for number in numbered.numbers if not allocator.holder(number)]
        tree = await trees.edit(git, merged.git_merge.tree, {**merged.settled, **numbered.edits})
        tickets = [allocator.catalogue[n.series].ticket(n.number) for n in numbered.numbers]
        commits = message.authored(merged.commits or work.commits)
        text = message.compose(commits, work.task.name, tickets, squash)
        if len(tickets) == 1:
            text = text.replace(
                allocator.catalogue[numbered.numbers[0].series].placeholder, tickets[0]
            )
        parents = [base.commit] if squash else [base.commit, work.commit]
        # One date for both commits, so that a generator reads the history that will land.
        commit_of = partial(self._commit, parents, text, commits[0], time.strftime("@%s %z"))
        commit = await commit_of(tree)
        changes = merged.changes | dict.fromkeys(numbered.edits, Change(None, None))
        finishing, is_changed = self._finishing, bool(numbered.edits)
        failure, regenerated = await finishing.regenerate(commit, tree)
        if not failure and regenerated != tree:
            changes |= await git.diff(tree, regenerated)
            tree, commit, is_changed = regenerated, await commit_of(regenerated), True
        if not failure and is_changed:
            failure = await finishing.run_pre_commit_hook(commit, base.commit, work.task.branch)
        author = commits[0].name, commits[0].email, commits[0].date
        fingerprint = digest(base.fingerprint or base.commit, parents[1:], tree, text, author)
        landing = Landing(work.id, commit, numbered.numbers, tickets, numbered.renames)
        itself = Submission(work.id, work.task.id, work.task.name, work.commit, 0, landing=landing)
        as_base = Base(commit, numbered.ledger, [*base.ahead[-MAX_CHAIN:], itself], fingerprint)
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
            made = await self._git.run(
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

    def checks(self, name: str) -> bool:
        """Say whether a verdict's name is that of a step in building, and not of a gate."""
        return name == PRE_COMMIT or name in map(generator_name, self._config.generated)

    async def control(self, tip: str, name: str, was_red: bool) -> Verdict:
        """Run the generators or the pre-commit hook on the target itself."""
        async with self._lock:
            check = partial(self._finishing.check_target, tip, name)
            verdict, _ = await confirm_from_nothing(self._workspace, check, was_red)
        return verdict
