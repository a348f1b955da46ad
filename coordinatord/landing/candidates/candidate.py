"""A candidate: the target plus some submissions, as it would be pushed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from coordinatord.landing.admission.rules import Objection
from coordinatord.landing.change import ProposedChange, Work
from coordinatord.landing.verdicts import Step, Verdict
from coordinatord.store.outcomes import Reason
from coordinatord.store.records import Landing, Number, Submission
from coordinatord.tickets.ledger import Ledger
from coordinatord.toolchains import ci_files

MAX_CHAIN = 128
_HARMLESS_ON_FORGE = (Reason.PROTECTED_PATH, Reason.REVERTS_LANDED_WORK)


@dataclass(frozen=True)
class Base:
    """What a candidate is built on: the target, or the candidate before it."""

    commit: str
    fingerprint: str
    """Equal for two commits whose files and histories differ in nothing but commit times."""
    ledger: Ledger
    ahead: Sequence[Submission] = ()


@dataclass(frozen=True, eq=False)
class Candidate:
    change: ProposedChange
    """What its last submission does to the commit before it."""
    tree: str
    landing: Landing
    as_base: Base
    due: frozenset[Step]
    """The steps that this submission's own changes call for."""
    unreserved: Sequence[Number] = ()
    failure: Verdict | None = None
    """A generator or the pre-commit hook failed, so nothing can be built on it."""
    concerns: Sequence[Objection] = ()
    """For a check: why it would be held."""

    @property
    def is_private(self) -> bool:
        """Whether it would be held for something that must not reach the forge meanwhile."""
        # Where CI's own files are protected too, a change to them is held only as protected.
        return any(
            concern.reason not in _HARMLESS_ON_FORGE or any(map(ci_files.defines_ci, concern.files))
            for concern in self.concerns
        )

    @property
    def work(self) -> Work:
        return self.change.work

    @property
    def paths(self) -> list[str]:
        """The files that its submission changes, also under the names that numbering gave them."""
        return [*self.change.changes, *(rename.path for rename in self.landing.renames.values())]

    @property
    def commit(self) -> str:
        return self.landing.commit

    @property
    def parent(self) -> str:
        return self.change.base
