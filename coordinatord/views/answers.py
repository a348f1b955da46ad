"""Formats a submission's outcome for its agent, and the next command for the operator."""

from __future__ import annotations

import shlex

from agents_shim.protocol import REFUSED, UNDECIDED, Json
from agents_shim.rendering import say
from coordinatord.store.outcomes import Reason, State
from coordinatord.store.records import Submission

_EXIT_STATUS = {State.LANDED: 0, State.QUEUED: UNDECIDED, State.HELD: UNDECIDED}


def state_of(submission: Submission) -> str:
    """Return the state to show for a submission. A program still reads a reverted one as landed."""
    return "reverted" if submission.reverted_by else submission.state.value


def only_follows(held: Submission) -> bool:
    """Say whether it was held only until the task that it was started from has landed."""
    return "follows" in held.detail and held.detail["reasons"] == [Reason.FOREIGN_COMMITS]


def approval_command(held: Submission) -> str:
    """Return the approve command. It names the commit, so it cannot approve a later submission."""
    return f"coordinatord approve {shlex.quote(f'{held.task}@{held.commit[:10]}')}"


def outcome(submission: Submission) -> Json:
    landing, detail = submission.landing, submission.detail
    message, next_step = submission.message, detail.get("next")
    match submission.state:
        case State.QUEUED:
            message, next_step = f"Queued {submission.commit[:10]}.", "agents-shim wait"
            if suspicion := detail.get("suspicion"):
                message += f" It is suspected, and will be run again: {suspicion}"
        case State.HELD if only_follows(submission):
            message = f"It builds on {detail['follows']}, and lands by itself after that."
            next_step = f"Run `agents-shim wait` once {detail['follows']} is submitted."
        case State.HELD:
            message = f"Held for the operator ({submission.reason}). {message}"
            cure = next_step or "If that is a mistake, correct it and submit again."
            next_step = f"{cure} Otherwise, ask the operator to run: {approval_command(submission)}"
        case State.LANDED if submission.reverted_by:
            message += " The operator has reverted it since."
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
        "reverted": bool(submission.reverted_by),
        "message": f"{message} Review: {submission.review}." if submission.review else message,
        "next": next_step,
        "exit": _EXIT_STATUS.get(submission.state, REFUSED),
    }


def as_text(submission: Submission) -> str:
    return say(outcome(submission))
