"""Applies every rule on what may land to a proposed change."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from agents_shim.text import also_hide, is_ordinary_text, secret_variables
from coordinatord.config import Config
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import Git
from coordinatord.landing.admission import rules
from coordinatord.landing.admission.files import FileReader
from coordinatord.landing.admission.gate_definition import GateDefinitions
from coordinatord.landing.admission.rules import Case, Objection
from coordinatord.landing.change import ProposedChange, covers
from coordinatord.store.database import Store
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal, State
from coordinatord.worktrees.copies import files_to_copy

SEARCH_MAX_AGE_SECONDS = 10.0
MAX_SECRETS_FILE_BYTES = 100_000
MAX_SECRETS_FOLDER_FILES = 100
_PRIVATE_ENVIRONMENT = re.compile(r"(^|/)\.env((\.\w+)?\.local)?\Z")
_EXAMPLE_ENDINGS = (".example", ".sample", ".template")
_ASSIGNMENT = re.compile(r"""(?m)^\s*(?:export )?"?(\w+)"?\s*[=:]\s*["']?([^\s"']+)""")


class NeedsReview(Refusal):
    """The diff is no longer the one that was reviewed."""

    def __init__(self) -> None:
        super().__init__(Reason.REVIEW_UNAVAILABLE, "Its diff has changed since its review.", "")


@dataclass(frozen=True)
class Judgement:
    fingerprints: dict[str, str]
    approved: list[Reason]
    """What the operator has waived for this very diff."""
    objections: list[Objection]
    """Those that have not been waived."""

    def require_no_rejection(self) -> None:
        for objection in self.objections:
            if not objection.is_hold:
                advice = f"{objection.cure}; {RESUBMIT}."
                raise Refusal(
                    objection.reason, objection.message, advice, files=list(objection.files)
                )

    def require_no_objection(self) -> None:
        self.require_no_rejection()
        if holds := self.objections:
            refusal = Refusal(
                holds[0].reason,
                " ".join(hold.message for hold in holds),
                next((hold.cure for hold in holds if hold.cure.endswith(".")), ""),
                State.HELD,
                files=sorted({file for hold in holds for file in hold.files}),
                reasons=[hold.reason for hold in holds],
            )
            refusal.judged_change = self.fingerprints
            raise refusal


class Admission:
    """Owns what the rules have already read, so that judging a rebuilt candidate is cheap."""

    def __init__(self, room: CleanRoom, operator_git: Git, store: Store) -> None:
        self._room, self._operator_git, self._store = room, operator_git, store
        self._reader, self._gate_definitions = FileReader(room.git), GateDefinitions(room.git)
        self._copied: list[str] = []
        self._searched_at: float | None = None

    async def judge(self, change: ProposedChange) -> Judgement:
        case = await self.case_of(change)
        found = [await rule(case) for rule in rules.RULES]
        if change.config.queue.strategy == "merge":
            found += await self._judge_history(change)
        fingerprints = {path: facts.fingerprint for path, facts in case.files.items()}
        submission = change.work.submission
        is_as_judged = covers(submission.judged_change or fingerprints, fingerprints)
        approved = submission.approved if is_as_judged else []
        first_of_each = {each.reason: each for each in reversed(found) if each}
        standing = [
            each
            for each in reversed(first_of_each.values())
            if not (each.is_hold and each.reason in approved)
        ]
        return Judgement(fingerprints, approved, standing)

    async def _judge_history(self, change: ProposedChange) -> list[Objection | None]:
        """A file that one commit adds and a later one deletes still lands, in the history."""
        found = []
        for commit in change.commits[1:]:
            if len(commit.parents) == 1:
                changes = await self._room.git.diff(commit.parents[0], commit.id)
                case = await self.case_of(replace(change, changes=changes))
                found += [await rule(case) for rule in rules.CONTENT_RULES]
        return found

    async def case_of(self, change: ProposedChange) -> Case:
        found = await self.known_secrets(change.config) | await self._own_secrets(change)
        secrets = {name: value for name, value in found.items() if not is_ordinary_text(value)}
        files = await self._reader.read(change.changes, secrets)
        return Case(
            change,
            files,
            secrets,
            self._room,
            self._operator_git,
            self._store,
            self._gate_definitions,
        )

    async def _own_secrets(self, change: ProposedChange) -> dict[str, str]:
        """Return, by name, the secrets in any `.env` file that the change itself adds."""
        secrets: dict[str, str] = {}
        for path, each in change.changes.items():
            if each.new and not each.old and _PRIVATE_ENVIRONMENT.search(path):
                content = await change.read_new(self._room.git, path) or b""
                text = content[:MAX_SECRETS_FILE_BYTES].decode("utf-8-sig", "replace")
                secrets |= secret_variables(dict(_ASSIGNMENT.findall(text)))
        return secrets

    async def known_secrets(self, config: Config) -> dict[str, str]:
        """Return, by name, those in the daemon's environment and in the files that tasks get.

        From then on, they are also hidden in logs, answers and commit messages.
        """
        checkout, now = self._operator_git.folder, anyio.current_time()
        # Only the search for the files is slow enough to be worth remembering.
        if self._searched_at is None or now - self._searched_at > SEARCH_MAX_AGE_SECONDS:
            copies = await files_to_copy(checkout, config.worktree.copy, for_task=True)
            self._copied = _likely_secret_files(copies)
            self._searched_at = now
        secrets = secret_variables(os.environ)
        for name in {*(file.name for file in checkout.glob(".env*")), *self._copied}:
            found = secret_variables(_assignments(checkout / name))
            secrets |= {f"{variable} in {name}": value for variable, value in found.items()}
            if not name.endswith(_EXAMPLE_ENDINGS):
                also_hide(value for value in found.values() if not is_ordinary_text(value))
        return secrets


def _likely_secret_files(copies: Mapping[str, Collection[str]]) -> list[str]:
    """List the copied files, except those of large folders, which hold packages or data."""
    by_folder = defaultdict(list)
    for name, contents in copies.items():
        for file in [name + inner for inner in contents] if name.endswith("/") else [name]:
            by_folder[file.partition("/")[0] if "/" in file else ""].append(file)
    return [
        file
        for files in by_folder.values()
        for file in files
        if len(files) <= MAX_SECRETS_FOLDER_FILES or ".env" in file
    ]


def _assignments(file: Path) -> dict[str, str]:
    if not file.is_file() or file.stat().st_size > MAX_SECRETS_FILE_BYTES:
        return {}
    return dict(_ASSIGNMENT.findall(file.read_text(errors="replace")))
