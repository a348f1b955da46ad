"""Builds one candidate: merged, judged, numbered, regenerated and committed."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import partial

import anyio
from msgspec.structs import replace

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord import toolchains
from coordinatord.config import Config
from coordinatord.git import trees
from coordinatord.git.commands import Change, Git, GitError
from coordinatord.landing.admission import Admission, NeedsReview
from coordinatord.landing.admission.rules import Objection
from coordinatord.landing.candidates import message
from coordinatord.landing.candidates.candidate import MAX_CHAIN, Base, Candidate
from coordinatord.landing.candidates.finishing import Finishing
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.candidates.resolve.languages import Language, language_of
from coordinatord.landing.candidates.twins import Twins
from coordinatord.landing.change import Commit, ProposedChange, Work, covers
from coordinatord.landing.gates.steps import steps_due
from coordinatord.landing.skip_marks import without_skip_marks
from coordinatord.landing.verdicts import Step, Verdict
from coordinatord.store.database import Store
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal
from coordinatord.store.records import Landing
from coordinatord.tickets import numbering
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.setup import digest

SIGNING_SECONDS = 60.0


def _is_prose(path: str) -> bool:
    return language_of(path) is Language.PROSE


def _is_code(path: str) -> bool:
    return not _is_prose(path) and not toolchains.is_lock_file(path)


class CandidateBuilder:
    """Owns the making of candidates under one config, one at a time."""

    def __init__(
        self,
        config: Config,
        git: Git,
        store: Store,
        allocator: TicketAllocator,
        merger: Merger,
        admission: Admission,
        finishing: Finishing,
    ) -> None:
        self._config, self._git, self._store, self._allocator = config, git, store, allocator
        self._merger, self._admission, self._finishing = merger, admission, finishing
        self._lock = anyio.Lock()
        self._signs: bool | None = None
        self.twins = Twins(git)

    def base_at(self, tip: str) -> Base:
        return Base(tip, tip, self._allocator.ledger)

    def keep_numbers_of(self, candidates: Sequence[Candidate]) -> None:
        """Free the numbers that were offered to any other candidate."""
        self._allocator.keep_offers(candidate.landing for candidate in candidates)

    def has_lost_a_number(self, candidate: Candidate) -> bool:
        """Say whether someone has reserved one of its numbers since it was built."""
        holders = map(self._allocator.holder, candidate.unreserved)
        return any(holder and holder.state == "reserved" for holder in holders)

    async def control(self, tip: str, step: Step, was_red: bool) -> Verdict:
        """Run the generators or the pre-commit hook on the target itself."""
        async with self._lock:
            return await self._finishing.control(tip, step, was_red)

    async def build(self, tip: str, base: Base, work: Work) -> Candidate:
        async with self._lock:
            return await self._build(tip, base, work)

    async def _build(self, tip: str, base: Base, work: Work) -> Candidate:
        git, allocator = self._git, self._allocator
        is_squash = self._config.queue.strategy == "squash"
        merged = await self._merger.merge(tip, work, base.commit, base.ahead)
        branches = merged.merged_branches(work)
        if branches or not is_squash:
            self._refuse_removed_commits(work)
        change = merged.proposed(self._config, work, tip)
        concerns = await self._admit(change)

        numbered = await numbering.number(
            git, allocator, base.ledger, change.changes, work.task.id, merged.earlier
        )
        unreserved = [number for number in numbered.numbers if not allocator.holder(number)]
        tickets = [
            allocator.catalogue[each.series].ticket(each.number) for each in numbered.numbers
        ]
        tree = await trees.edit(git, merged.git_merge.tree, {**merged.settled, **numbered.edits})

        commits = message.authored(work, merged)
        files = [numbered.renames[p].path if p in numbered.renames else p for p in change.changes]
        given = work.submission.commit_message

        def message_for(squash: bool) -> str:
            text = message.compose(commits, work.task.name, tickets, squash, given, files)
            if self._config.uses_forge_checks:
                text = without_skip_marks(text)
            if len(tickets) != 1:
                return text
            series = allocator.catalogue[numbered.numbers[0].series]
            return text.replace(series.placeholder, tickets[0])

        text = message_for(is_squash)
        parents = [base.commit, *(branches if is_squash else [work.commit])]
        # One date for both commits, so that a generator reads the history that will land.
        commit_of = partial(self._commit, parents, text, commits[0], time.strftime("@%s %z"))
        commit = await commit_of(tree)

        changes = {**change.changes, **dict.fromkeys(numbered.edits, Change(None, None))}
        # Nearly every branch adds to the changelog. Each of those lines has passed the hook, and
        # running it for each candidate of each new chain would take longer than the gates.
        is_altered = bool(numbered.edits) or not all(map(_is_prose, change.resolved))
        failure, regenerated = await self._finishing.regenerate(commit, tree)
        if not failure and regenerated != tree:
            changes |= await git.diff(tree, regenerated)
            tree, commit, is_altered = regenerated, await commit_of(regenerated), True
        if not failure and is_altered:
            failure = await self._finishing.run_pre_commit_hook(
                commit, base.commit, work.task.branch
            )

        notes = numbered.notes
        if change.resolved:
            notes = [f"The queue merged a conflict in {some(change.resolved, 10)}.", *notes]
        # A merge commit's own subject only names the task, so it would not tell what landed.
        subject = message_for(squash=True).partition("\n")[0]
        landing = Landing(
            work.id, commit, numbered.numbers, tickets, numbered.renames, subject, notes, commit
        )
        author = commits[0].name, commits[0].email, commits[0].date
        fingerprint = digest(base.fingerprint, parents[1:], tree, text, author)
        ahead = [*base.ahead[-MAX_CHAIN:], replace(work.submission, landing=landing)]
        as_base = Base(commit, fingerprint, numbered.ledger, ahead)
        due = steps_due(self._config, changes)
        return Candidate(change, tree, landing, as_base, due, unreserved, failure, concerns)

    async def _admit(self, change: ProposedChange) -> list[Objection]:
        """Raise if it may not land. A check is only told why it would be held."""
        judgement, work = await self._admission.judge(change), change.work
        if work.is_check:
            judgement.require_no_rejection()
        else:
            judgement.require_no_objection()
        if work.reviewed is not None:
            newly_resolved = set(change.resolved).difference(work.reviewed_resolutions)
            if any(map(_is_code, newly_resolved)) or not covers(
                work.reviewed, judgement.fingerprints
            ):
                raise NeedsReview
        return judgement.objections

    def _refuse_removed_commits(self, work: Work) -> None:
        removed = set(self._store.facts.removed_commits.get())
        if newest := next((commit.id for commit in work.commits if commit.id in removed), None):
            target = self._config.target
            raise Refusal(
                Reason.CONFLICT,
                f"It holds commits that were removed from {target}.",
                f"Run `git rebase --onto {target} {newest[:12]}`, {RESUBMIT}.",
            )

    async def _commit(self, parents: list[str], text: str, by: Commit, date: str, tree: str) -> str:
        if twin := self.twins.find(parents, tree, text, by):
            return twin
        if self._signs is None:
            self._signs = await self._git.signs()
        try:
            made = await self._git.run(
                *("-c", "i18n.commitEncoding=UTF-8", "commit-tree", tree),
                *(word for parent in parents for word in ("-p", parent)),
                *(["-S"] if self._signs else []),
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
            raise Error(
                "cannot_commit",
                f"Commits cannot be {'signed' if self._signs else 'made'}: "
                f"{' '.join(error.output.split())}",
                "Repair git's identity or signing settings; `coordinatord doctor` checks them.",
            ) from None
        return made.text
