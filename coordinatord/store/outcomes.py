"""What can become of a submission, and why."""

from __future__ import annotations

from enum import StrEnum, auto
from typing import Any

from agents_shim.protocol import Error

RESUBMIT = "commit, then run `agents-shim submit --wait`"


class State(StrEnum):
    QUEUED = auto()
    HELD = auto()
    LANDED = auto()
    REJECTED = auto()
    CANCELLED = auto()

    @property
    def is_open(self) -> bool:
        """Whether a submission in this state may still land."""
        return self in (State.QUEUED, State.HELD)


class Stage(StrEnum):
    """The step at which a submission was stopped."""

    MERGE = auto()
    ADMISSION = auto()
    APPROVAL = auto()
    REVIEW = auto()
    NUMBERING = auto()
    GATE = auto()
    PUSH = auto()
    FORGE = auto()


class Reason(StrEnum):
    """Why a submission was rejected, held or cancelled. Each belongs to one stage."""

    stage: Stage

    def __new__(cls, value: str, stage: Stage = Stage.MERGE) -> Reason:
        member = str.__new__(cls, value)
        member._value_, member.stage = value, stage
        return member

    CONFLICT = "conflict", Stage.MERGE
    NOTHING_TO_LAND = "nothing_to_land", Stage.MERGE
    REWRITTEN_HISTORY = "rewritten_history", Stage.MERGE
    REVERTED = "reverted", Stage.MERGE
    SUPERSEDED = "superseded", Stage.MERGE

    CONFLICT_MARKERS = "conflict_markers", Stage.ADMISSION
    LOCAL_FILE = "local_file", Stage.ADMISSION
    UNIGNORES_LOCAL_FILE = "unignores_local_file", Stage.ADMISSION
    OUTSIDE_LINK = "outside_link", Stage.ADMISSION
    NESTED_REPOSITORY = "nested_repository", Stage.ADMISSION
    NAME_CLASH = "name_clash", Stage.ADMISSION

    PROTECTED_PATH = "protected_path", Stage.APPROVAL
    CHANGES_GATE = "changes_gate", Stage.APPROVAL
    REVERTS_LANDED_WORK = "reverts_landed_work", Stage.APPROVAL
    FOREIGN_COMMITS = "foreign_commits", Stage.APPROVAL
    LARGE_FILE = "large_file", Stage.APPROVAL
    KNOWN_SECRET = "known_secret", Stage.APPROVAL
    SILENCES_TESTS = "silences_tests", Stage.APPROVAL

    REVIEW_FAILED = "review_failed", Stage.REVIEW
    REVIEW_TOO_LARGE = "review_too_large", Stage.REVIEW
    REVIEW_UNAVAILABLE = "review_unavailable", Stage.REVIEW
    REVIEW_DISPUTED = "review_disputed", Stage.REVIEW
    REVIEW_ROUNDS = "review_rounds", Stage.REVIEW
    SENSITIVE_PATH = "sensitive_path", Stage.REVIEW

    DUPLICATE_TICKET = "duplicate_ticket", Stage.NUMBERING
    AMBIGUOUS_PLACEHOLDER = "ambiguous_placeholder", Stage.NUMBERING
    BAD_COUNTER = "bad_counter", Stage.NUMBERING

    GATE_FAILED = "gate_failed", Stage.GATE
    PUSH_REFUSED = "push_refused", Stage.PUSH
    CHECK_FAILED = "check_failed", Stage.FORGE
    REQUEST_CLOSED = "request_closed", Stage.FORGE


class Refusal(Exception):
    """The submission's own fault, or a reason for the operator to look at it first.

    `detail` goes to the agent as it is. Of its keys, `files`, `output` and `lines` are displayed.
    """

    def __init__(
        self, reason: Reason, message: str, next: str, state: State = State.REJECTED, **detail: Any
    ) -> None:
        super().__init__(message)
        self.reason, self.message, self.state = reason, message, state
        self.detail = {**detail, "next": next}
        self.judged_change: dict[str, str] | None = None
        """For a hold: the fingerprints of the diff that the operator is asked to approve."""

    def as_error(self) -> Error:
        """Return the same refusal for a request that stores no submission."""
        return Error(self.reason, self.message, self.detail["next"])
