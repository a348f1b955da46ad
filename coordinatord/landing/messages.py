"""What agents and the operator are told when a landing goes wrong."""

from __future__ import annotations

from collections.abc import Sequence

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Target
from coordinatord.landing.planner.terms import Verdict
from coordinatord.store.outcomes import RESUBMIT, Refusal


def gate_failed(verdict: Verdict, ahead: Sequence[str]) -> Refusal:
    context = f" Landed ahead of it since the task began: {some(ahead, 10)}." if ahead else ""
    return Refusal(
        "gate_failed",
        f"Gate {verdict.failed} {verdict.ending}.{context}",
        f"Run `agents-shim sync`, fix the failure, {RESUBMIT}.",
        gate=verdict.failed,
        output=verdict.output,
        landed_ahead=list(ahead),
    )


def push_refused(target: Target, output: str) -> Refusal:
    return Refusal(
        "push_refused",
        f"Pushing it to {target} was refused.",
        f"Remove the cause, {RESUBMIT}.",
        output=output,
    )


def target_red(target: Target, verdict: Verdict) -> Error:
    return Error(
        "target_red",
        f"Gate {verdict.failed} {verdict.ending} on {target} itself.\n{verdict.output}",
        "Submit or push a fix, or repair the gate; the queue resumes by itself.",
    )


def target_busy(target: Target, races: int) -> Error:
    return Error(
        "target_busy",
        f"Someone else pushed to {target} during each of the last {races} attempts to land.",
        "Have them submit through the queue; it keeps trying, more slowly.",
    )


def stale_note(target: Target) -> str:
    return f"{target} could not be checked just now, so its last known tip was used."
