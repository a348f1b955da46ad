"""Hears the reviewers side by side, and decides what becomes of the submission."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Sequence
from typing import Any

import anyio
import msgspec

from agents_shim.protocol import USAGE, Error
from agents_shim.text import redact, some
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.landing.candidates.merging import Merged
from coordinatord.landing.submissions import Submissions
from coordinatord.review import findings, inputs, labels
from coordinatord.review.reviewer_call import TOO_LARGE, UNAVAILABLE, ReviewerCall
from coordinatord.store.outcomes import RESUBMIT, Refusal, as_error
from coordinatord.store.records import State, Submission, Task

FAILED, SENSITIVE = "review_failed", "sensitive_path"
DISPUTED, LAST_ROUND = "review_disputed", "review_rounds"
_WAIVERS = frozenset((UNAVAILABLE, TOO_LARGE, DISPUTED, LAST_ROUND))
log = logging.getLogger("coordinatord")


class ReviewPanel:
    """Lives as long as one config."""

    def __init__(self, core: Core, submissions: Submissions) -> None:
        self._core, self._config, self._store = core, core.config, core.store
        self._submissions = submissions
        self._limiter = anyio.CapacityLimiter(self._config.review.jobs)

    def is_due(self, submission: Submission) -> bool:
        """If not, because the operator has decided or nobody reviews, the label says so."""
        if _WAIVERS.intersection(submission.approved):
            self._submissions.label(submission.id, labels.WAIVED)
            return False
        if not (due := bool(self._config.roles.reviewers or self._config.review.sensitive)):
            self._submissions.label(submission.id, None)
        return due

    async def judge(self, id: int, merged: Merged) -> Refusal | None:
        submission = self._store.submissions[id]
        for _ in range(self._config.review.rounds):
            task = self._store.tasks[submission.task_id]
            try:
                calls = await self._hear(submission, task, merged)
            except Exception as failure:
                log.exception("A review failed")
                cause = as_error(failure).message
                return _hold(task, UNAVAILABLE, "The review could not be made.", output=cause)
            if self._store.tasks[task.id].spec == task.spec:
                return self._decide(submission, task, merged, calls)
        return _hold(task, UNAVAILABLE, "Its spec kept changing while it was being reviewed.")

    async def _hear(self, submission: Submission, task: Task, merged: Merged) -> list[ReviewerCall]:
        config = self._config
        # The settings or the target may have changed since it was submitted.
        self._submissions.label(submission.id, labels.expected(config, task, merged.changes))
        if not (seats := labels.seats(config, merged.changes)):
            return []
        git = self._core.room.git
        given = await inputs.gather(git, merged, task.spec, config.review.standards)
        calls = [
            ReviewerCall(self._core, config, self._limiter, submission, task, given, name, paths)
            for name, paths in seats.items()
        ]
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(call.run)
        return calls

    def _decide(
        self, submission: Submission, task: Task, merged: Merged, calls: Sequence[ReviewerCall]
    ) -> Refusal | None:
        settings, heard = self._config.review, [h for h in calls if h.review]
        seats = [(h.vendor, h.paths) for h in calls]
        label = labels.earned(self._config, task, seats) if self._config.roles.reviewers else None
        self._submissions.label(submission.id, label)
        if refusal := self._weigh(task, heard):
            return refusal
        vouched = labels.seen_by_others(self._config, task, [(h.vendor, h.paths) for h in heard])
        exposed = sorted(filter(matcher(settings.sensitive), merged.changes.keys() - vouched))
        warning = f"No other vendor has reviewed the sensitive {some(exposed)}." * bool(exposed)
        if silent := [h for h in calls if not h.review]:
            troubles = " ".join(h.trouble for h in silent)
            text = f"It has no verdict, through no fault of its writer: {troubles} {warning}"
            return _hold(task, silent[0].reason, text.rstrip(), output=silent[0].output)
        if exposed and SENSITIVE not in submission.approved:
            return _hold(task, SENSITIVE, warning, files=exposed)
        last = self._store.entries.last(task=task.name, kind="reviewed")
        if label and not (last and last.data["submission"] == submission.id):
            unseen = sorted(merged.changes.keys() - {path for h in heard for path in h.paths})
            text = f"{submission.commit[:10]} may go on to the gates. Review: {label}."
            text += f" No reviewer covers {some(unseen)}." * bool(unseen)
            self._core.record("reviewed", text, task.name, submission=submission.id, review=label)
        return None

    def _weigh(self, task: Task, heard: Sequence[ReviewerCall]) -> Refusal | None:
        settings = self._config.review
        found = [(f, h.review.agent) for h in heard if h.review for f in h.review.findings]
        found.sort(key=lambda pair: findings.rank(pair[0]))
        if not (failing := findings.blocking((f for f, _ in found), settings.fail_on)):
            return None
        detail: dict[str, Any] = {
            "lines": [f"{n}. {findings.describe(f)} ({by})" for n, (f, by) in enumerate(found, 1)],
            "findings": [msgspec.structs.asdict(f) | {"agent": by} for f, by in found],
            "files": sorted({f.file for f in failing if f.file and f.verified}),
            "blocking": len(failing),
        }
        this_round = self._rounds(task) + 1
        which = "Finding 1 blocks" if len(failing) == 1 else f"Findings 1 to {len(failing)} block"
        text = f"{which} it, in review round {this_round} of {settings.rounds}."
        if this_round >= settings.rounds:
            return _hold(task, LAST_ROUND, f"{which} it, and no review round is left.", **detail)
        advice = f'Fix them, {RESUBMIT}. If one is wrong: agents-shim dispute NUMBER "REASON"'
        return Refusal(FAILED, text, advice, **detail)

    def _rounds(self, task: Task) -> int:
        """Count in the log, since a dispute changes the submission's own reason."""
        landed = self._store.submissions.last(task_id=task.id, state=State.LANDED)
        since = (landed and landed.decided) or task.started
        rejections = self._store.entries.find(task=task.name, kind="rejected", at__above=since)
        return sum(entry.data["reason"] == FAILED for entry in rejections)


def _hold(task: Task, reason: str, message: str, **detail: Any) -> Refusal:
    word = shlex.quote(task.name)
    advice = f"The operator decides: coordinatord approve {word}, or coordinatord cancel {word}"
    return Refusal(reason, message, advice, State.HELD, **detail)


def dispute(core: Core, submissions: Submissions, task: Task, number: int, why: str) -> Submission:
    """Put the task's last submission before the operator, with the writer's objection."""
    last = core.store.submissions.last(task_id=task.id)
    if not last or last.reason not in (FAILED, LAST_ROUND, DISPUTED):
        raise Error(
            "nothing_to_dispute",
            "This task's last submission has not failed a review.",
            "agents-shim status",
        )
    detail = {key: value for key, value in last.detail.items() if key != "next"}
    if not 1 <= number <= len(detail["lines"]):
        count = len(detail["lines"])
        raise Error("usage", f"The findings go from 1 to {count}.", "agents-shim wait", USAGE)
    core.record("dispute", why, task.name, "agent", submission=last.id, finding=number)
    disputes = detail["disputes"] = detail.get("disputes", {}) | {str(number): redact(why)}
    detail["output"] = "\n".join(f"On {n}, the writer says: {t}" for n, t in disputes.items())
    text = f"Its writer disputes finding {', '.join(disputes)}."
    if rest := [str(n) for n in range(1, detail["blocking"] + 1) if str(n) not in disputes]:
        text += f" Approving it also waives finding {', '.join(rest)}."
    return submissions.turn_down(last, _hold(task, DISPUTED, text, **detail))
