"""A submission as its agent is told of it, and the commands that the operator is offered."""

from __future__ import annotations

import shlex

from agents_shim.protocol import REFUSED, UNDECIDED, Json
from agents_shim.rendering import say
from coordinatord.store.outcomes import Stage, State
from coordinatord.store.records import Submission

_EXIT_STATUS = {State.LANDED: 0, State.QUEUED: UNDECIDED, State.HELD: UNDECIDED}


def approval_command(held: Submission) -> str:
    """It names the commit, so that it cannot approve one that was submitted later."""
    return f"coordinatord approve {shlex.quote(f'{held.task}@{held.commit[:10]}')}"


def operator_command(submission: Submission) -> str:
    """Return what to type about a held or rejected one. Findings are to be read first."""
    if (
        submission.state is State.HELD
        and submission.reason
        and submission.reason.stage is not Stage.REVIEW
    ):
        return approval_command(submission)
    return f"coordinatord show {shlex.quote(submission.task)}"


def outcome(submission: Submission) -> Json:
    landing, detail = submission.landing, submission.detail
    message, next_step = submission.message, detail.get("next")
    match submission.state:
        case State.QUEUED:
            message, next_step = f"Queued {submission.commit[:10]}.", "agents-shim wait"
            if suspicion := detail.get("suspicion"):
                message += f" It is suspected, and will be run again: {suspicion}"
        case State.HELD:
            message = f"Held for the operator ({submission.reason}). {message}"
            cure = next_step or "If that is a mistake, correct it and submit again."
            next_step = f"{cure} Otherwise, ask the operator to run: {approval_command(submission)}"
        case State.REJECTED:
            message = f"Rejected ({submission.reason}). {message}"
    return {
        **detail,
        "id": submission.id,
        "task": submission.task,
        "state": submission.state.value,
        "reason": submission.reason,
        "commit": landing.commit if landing else submission.commit,
        "submitted_commit": submission.commit,
        "tickets": landing.tickets if landing else [],
        "review": submission.review,
        "flakes": submission.flakes,
        "message": f"{message} Review: {submission.review}." if submission.review else message,
        "next": next_step,
        "exit": _EXIT_STATUS.get(submission.state, REFUSED),
    }


def as_text(submission: Submission) -> str:
    return say(outcome(submission))
