"""What agents and the operator are told when a landing goes wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Target
from coordinatord.landing.verdicts import ERROR_LINE, Failing, StepKind, Verdict
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal, State
from coordinatord.worktrees.workspace import PREFIX

HEADLINE_CHARACTERS = 200
TESTS_SHOWN = 5
# A wrapper's own complaint, which only repeats that something below it failed.
_ECHO = re.compile(r"(?i)^(make(\[\d+\])?: \*\*\*|npm (err|error)|\W*ELIFECYCLE)|\b0 (error|fail)")
# Without this start, a path is short enough to read, and is right in the agent's own worktree too.
_SLOT_FOLDER = re.compile(rf"(?<![^\s\"'(])/\S*/{PREFIX}\d+/")
# Tools line up their results with these, as in "format.........Failed".
_ROW_OF_DOTS = re.compile(r"(?<=[^\s.]) ?\.{4,} ?(?=[A-Za-z]{2})")
_TIME_TAKEN = re.compile(r"(?i)\W*(finished|done|completed|time|duration|elapsed)\b\D{0,9}\d")


def headline(verdict: Verdict) -> str:
    """Return the failing test, or else the line of output that most likely says what is wrong."""
    if verdict.tests:
        test, message = next(iter(verdict.tests.items()))
        more = f" and {len(verdict.tests) - 1} more" if len(verdict.tests) > 1 else ""
        first_line = message.strip().partition("\n")[0]
        return f"{test}{more} failed{': ' if first_line else ''}{first_line}"[:HEADLINE_CHARACTERS]
    if verdict.how is not Failing.FAILED:
        return ""
    return main_complaint(verdict.output)[:HEADLINE_CHARACTERS]


def main_complaint(output: str) -> str:
    """Return the first line that looks like an error, or else the last one that says something."""
    lines = [line.strip() for line in output.splitlines()]
    lines = [line for line in lines if re.search(r"\w", line) and not _ECHO.search(line)]
    closing = (line for line in reversed(lines) if not _TIME_TAKEN.match(line))
    complaint = next(filter(ERROR_LINE.search, lines), next(closing, ""))
    return _ROW_OF_DOTS.sub(": ", _SLOT_FOLDER.sub("", complaint))


def failure(verdict: Verdict, where: str = "") -> str:
    """Describe a failure in one sentence, which leads with the failing test or line."""
    assert verdict.failed
    kind, name = verdict.failed
    step = f"gate {name}" if kind is StepKind.GATE else f"the {name}"
    ending = f"{step} {verdict.ending}{where}"
    if verdict.how is not Failing.SILENCED and (lead := headline(verdict)):
        return f"{lead} ({ending})."
    return f"{ending[0].upper()}{ending[1:]}."


def failure_detail(verdict: Verdict) -> dict[str, object]:
    assert verdict.failed
    shown = list(verdict.tests.items())[:TESTS_SHOWN]
    output = verdict.output
    # A run that was stopped at its first failure has not printed its own summary.
    if unprinted := [f"{test}\n{text}" for test, text in shown if text.strip()[-40:] not in output]:
        output = "\n\n".join([output, *unprinted]).strip()
    return {"gate": verdict.failed.name, "output": output, "tests": list(verdict.tests)}


def gate_failed(
    verdict: Verdict, ahead: Sequence[str] = (), resolved: Sequence[str] = ()
) -> Refusal:
    if verdict.how is Failing.SILENCED:
        tests = list(verdict.tests)
        text = f"It silences tests that ran on the target: {some(tests)}."
        return Refusal(Reason.SILENCES_TESTS, text, "", State.HELD, tests=tests)
    if verdict.how is Failing.UNANSWERED:
        text = "CI keeps giving no verdict on it, though CI works on the target."
        advice = "It may hang CI, or start no workflow. Approve it to try again."
        return Refusal(Reason.CHECK_FAILED, text, advice, State.HELD, output=verdict.output)
    text = cause = failure(verdict)
    is_request = verdict.failed and verdict.failed.kind is StepKind.REQUEST_CHECKS
    if ahead:
        text += f" Landed ahead of it since the task began: {some(ahead, 10)}."
    if resolved:
        text += f" The queue merged a conflict in {some(resolved)} for it, which may be the cause."
    return Refusal(
        Reason.CHECK_FAILED if is_request else Reason.GATE_FAILED,
        text,
        f"Run `agents-shim sync`, fix the failure, {RESUBMIT}.",
        State.REJECTED,
        cause=cause,
        landed_ahead=list(ahead),
        files=list(resolved),
        **failure_detail(verdict),
    )


def push_refused(target: Target, output: str) -> Refusal:
    return Refusal(
        Reason.PUSH_REFUSED,
        f"A hook or the remote refused to let it be pushed to {target}.",
        f"Remove the cause, {RESUBMIT}.",
        output=output,
    )


def target_red(target: Target, verdict: Verdict) -> Error:
    return Error(
        "target_red",
        f"{failure(verdict, f' on {target} itself')}\n{verdict.output}",
        "Submit or push a fix, or repair the gate; the queue resumes by itself.",
    )


def rules_bypassed(target: Target, said: str) -> Error:
    return Error(
        "rules_bypassed",
        f"The last push bypassed the rules of {target}, so the queue pushes there no more.\n{said}",
        'Set route = "pull-request" under [target]. Or change the rules, and run '
        "`coordinatord resume`.",
    )


def target_busy(target: Target, races: int) -> Error:
    return Error(
        "target_busy",
        f"Someone else pushed to {target} during each of the last {races} attempts to land.",
        "Have them submit through the queue; it keeps trying, more slowly.",
    )


def stale_note(target: Target) -> str:
    return f"{target} could not be checked just now, so its last known tip was used."
