"""Names the stage at which a submission was stopped."""

from __future__ import annotations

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
