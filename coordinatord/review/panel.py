"""Asks the reviewers side by side, and decides what becomes of the submission."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
import msgspec

from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.git.commands import Change, Git
from coordinatord.review import findings, inputs, labels
from coordinatord.review.reviewer_call import ReviewerCall
from coordinatord.store.database import Store
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal, State
from coordinatord.store.records import Submission, Task
from coordinatord.system.failures import as_error
from coordinatord.system.patterns import matcher
from coordinatord.worklog.log import WorkLog

# If the operator approves a submission that was held for one of these, it is not reviewed again.
_WAIVERS = frozenset(
    (
        Reason.REVIEW_UNAVAILABLE,
        Reason.REVIEW_TOO_LARGE,
        Reason.REVIEW_DISPUTED,
        Reason.REVIEW_ROUNDS,
    )
)


class ReviewPanel:
    """Owns the reviews under one config, and the limit on how many run at once."""

    def __init__(
        self, store: Store, log: WorkLog, config: Config, git: Git, checkout: Path
    ) -> None:
        self._store, self._log, self._config = store, log, config
        self._git, self._checkout = git, checkout
        self._limiter = anyio.CapacityLimiter(config.review.jobs)
        # The submissions whose passed review is already in the work log.
        self._logged: set[int] = set()

    @property
    def is_in_use(self) -> bool:
        return bool(self._config.roles.reviewers or self._config.review.sensitive)

    def set_label(self, id: int, label: str | None) -> None:
        if self._store.submissions[id].review != label:
            with self._store.transaction():
                self._store.submissions.update(id, review=label)

    async def judge(
        self,
        submission: Submission,
        base: str,
        changes: Mapping[str, Change],
        resolved: Sequence[str],
        approved: Collection[Reason],
    ) -> Refusal | None:
        """Review a diff. `approved` are the reasons that the operator has waived for this diff."""
        if _WAIVERS.intersection(approved):
            self.set_label(submission.id, labels.WAIVED)
            return None
        for _ in range(self._config.review.rounds):
            task = self._store.tasks[submission.task_id]
            try:
                calls = await self._ask(submission, task, base, changes, resolved)
            except Exception as failure:
                cause = as_error(failure).message
                return hold(
                    Reason.REVIEW_UNAVAILABLE, "The review could not be made.", output=cause
                )
            if self._store.tasks[task.id].spec == task.spec:
                return self._decide(submission, task, changes, calls, approved)
        return hold(
            Reason.REVIEW_UNAVAILABLE, "Its spec kept changing while it was being reviewed."
        )

    async def _ask(
        self,
        submission: Submission,
        task: Task,
        base: str,
        changes: Mapping[str, Change],
        resolved: Sequence[str],
    ) -> list[ReviewerCall]:
        config = self._config
        # The settings or the target may have changed since it was submitted.
        self.set_label(submission.id, labels.expected(config, task, changes))
        if not (shares := labels.shares(config, changes)):
            return []
        material = await inputs.gather(
            self._git, base, changes, resolved, task.spec, config.review.standards
        )
        common = (self._store, self._log, config, self._checkout, self._limiter)
        calls = [
            ReviewerCall(*common, submission, task, material, name, paths)
            for name, paths in shares.items()
        ]
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(call.run)
        return calls

    def _decide(
        self,
        submission: Submission,
        task: Task,
        changed: Collection[str],
        calls: Sequence[ReviewerCall],
        approved: Collection[Reason],
    ) -> Refusal | None:
        config, answered = self._config, [call for call in calls if call.review]
        label = None
        if config.roles.reviewers:
            label = labels.earned(config, task, [(call.vendor, call.shown) for call in calls])
        self.set_label(submission.id, label)
        if refusal := self._weigh_findings(task, answered):
            return refusal
        vouched = labels.seen_by_others(
            config, task, [(call.vendor, call.shown) for call in answered]
        )
        exposed = sorted(filter(matcher(config.review.sensitive), set(changed) - vouched))
        warning = f"No other vendor has reviewed the sensitive {some(exposed)}." if exposed else ""
        if silent := [call for call in calls if not call.review]:
            troubles = " ".join(call.trouble for call in silent)
            text = f"It has no verdict, through no fault of its writer: {troubles} {warning}"
            return hold(silent[0].reason, text.rstrip(), output=silent[0].output)
        if exposed and Reason.SENSITIVE_PATH not in approved:
            return hold(Reason.SENSITIVE_PATH, warning, files=exposed)
        if label and submission.id not in self._logged:
            self._logged.add(submission.id)
            text = f"{submission.commit[:10]} may go on to the gates. Review: {label}."
            if unseen := sorted(set(changed) - {path for call in answered for path in call.shown}):
                text += f" No reviewer covers {some(unseen)}."
            self._log.record("reviewed", text, task, submission=submission.id, review=label)
        return None

    def _weigh_findings(self, task: Task, calls: Sequence[ReviewerCall]) -> Refusal | None:
        settings = self._config.review
        reviews = [call.review for call in calls if call.review]
        found = [(finding, review.agent) for review in reviews for finding in review.findings]
        found.sort(key=lambda pair: findings.rank(pair[0]))
        if not (failing := findings.blocking((finding for finding, _ in found), settings.fail_on)):
            return None
        detail: dict[str, Any] = {
            "lines": [
                f"{number}. {findings.describe(finding)} ({agent})"
                for number, (finding, agent) in enumerate(found, 1)
            ],
            "findings": [
                msgspec.structs.asdict(finding) | {"agent": agent} for finding, agent in found
            ],
            "files": sorted({each.file for each in failing if each.file and each.verified}),
            "blocking": len(failing),
        }
        this_round = self._store.tasks[task.id].review_rounds + 1
        which = "Finding 1 blocks" if len(failing) == 1 else f"Findings 1 to {len(failing)} block"
        if this_round >= settings.rounds:
            return hold(Reason.REVIEW_ROUNDS, f"{which} it, and no review round is left.", **detail)
        return Refusal(
            Reason.REVIEW_FAILED,
            f"{which} it, in review round {this_round} of {settings.rounds}.",
            f'Fix them, {RESUBMIT}. If one is wrong: agents-shim dispute NUMBER "REASON"',
            **detail,
        )


def hold(reason: Reason, message: str, **detail: Any) -> Refusal:
    return Refusal(reason, message, "", State.HELD, **detail)
