"""Names the stage at which a submission was stopped, and what to type about it."""

from __future__ import annotations

import shlex

from coordinatord.store.records import State, Submission

_STAGES = {
    "conflict": "merge",
    "nothing_to_land": "merge",
    "duplicate_ticket": "numbering",
    "ambiguous_placeholder": "numbering",
    "bad_counter": "numbering",
    "gate_failed": "gate",
    "push_refused": "push",
    "check_failed": "forge",
    "request_closed": "forge",
    "protected_path": "approval",
    "reverts_landed_work": "approval",
}


def stage_of(reason: str | None) -> str:
    """Every other reason is one of the review's."""
    return _STAGES.get(reason or "", "review")


def command_for(submission: Submission) -> str:
    """Approving waives a review, so a hold by one is to be read first."""
    plain = submission.state is State.HELD and stage_of(submission.reason) != "review"
    return f"coordinatord {'approve' if plain else 'show'} {shlex.quote(submission.task)}"
