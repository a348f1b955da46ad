"""Gets one reviewer's findings on one change, or the reason why there are none."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from agents_shim.text import tail
from coordinatord.config import Config
from coordinatord.models import calls
from coordinatord.models.clients.base import Reply
from coordinatord.review import findings, labels
from coordinatord.review.inputs import ReviewInput
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason
from coordinatord.store.records import Finding, Review, Submission, Task
from coordinatord.system.waiting import Backoff
from coordinatord.worklog.log import WorkLog

MAX_PAUSE_SECONDS = 300.0


@dataclass
class ReviewerCall:
    """Owns one reviewer's part in one review: its tries, its fallback and its findings."""

    store: Store
    log: WorkLog
    config: Config
    checkout: Path
    limiter: anyio.CapacityLimiter
    submission: Submission
    task: Task
    material: ReviewInput
    name: str
    paths: list[str]
    """The files that are this reviewer's to judge."""
    shown: list[str] = field(default_factory=list)
    """Those of them whose text it was shown."""
    review: Review | None = None
    reason: Reason = Reason.REVIEW_UNAVAILABLE
    trouble: str = ""
    output: str = ""
    failures: Counter[str] = field(default_factory=Counter)
    """How many tries each agent has used."""

    @property
    def vendor(self) -> str | None:
        return self.review.vendor if self.review else self.config.agent(self.name).maker

    async def run(self) -> None:
        profile = self.config.agent(self.name)
        self.shown, prompt = await self.material.fitted_prompt(
            self.paths, profile.rubric, profile.max_input
        )
        who = self.name, profile.client, profile.command, profile.model, profile.args, profile.maker
        digest = hashlib.sha256(ascii((who, prompt)).encode()).hexdigest()
        self.review = self.store.reviews.with_digest(digest)
        if self.review:
            return
        unavailable = await self._ask_each([self.name], prompt, digest)
        fallback = self.config.review.fallback
        if not self.review and fallback and fallback != self.name:
            seat = self.config.agent(fallback).maker, self.paths
            label = labels.earned(self.config, self.task, [seat])
            self._announce("review_fallback", f"{fallback} stands in for it ({label}).")
            unavailable += await self._ask_each([fallback], prompt, digest)
        await self._outwait(unavailable, prompt, digest)

    def _announce(self, event: str, consequence: str) -> None:
        text = f"{self.trouble} {consequence}"
        self.log.record("warning", text, self.task, submission=self.submission.id)
        self.log.notify(event, text, task=self.task.name)

    async def _outwait(self, unavailable: list[str], prompt: str, digest: str) -> None:
        """Keep asking the agents whose models are unavailable, for as long as `patience` allows."""
        deadline, backoff = anyio.current_time() + self.config.review.patience, Backoff(2.0)
        while unavailable and not self.review and (left := deadline - anyio.current_time()) > 0:
            if not backoff.failures:
                self._announce("review_delayed", "The review waits, and resumes by itself.")
            await anyio.sleep(min(left, backoff.next(MAX_PAUSE_SECONDS)))
            unavailable = await self._ask_each(unavailable, prompt, digest)

    async def _ask_each(self, names: list[str], prompt: str, digest: str) -> list[str]:
        """Ask in turn until one answers. Return those whose models were unavailable."""
        return [
            name
            for name in names
            if not self.review and await self._ask_until_answered(name, prompt, digest)
        ]

    async def _ask_until_answered(self, name: str, prompt: str, digest: str) -> bool:
        """Return True if the agent's model is unavailable, which uses none of its tries."""
        if len(prompt) > (most := self.config.agent(name).max_input):
            self.reason = Reason.REVIEW_TOO_LARGE
            self.trouble = f"{name} takes {most} characters, and this needs {len(prompt)}."
            return False
        self.reason, backoff = Reason.REVIEW_UNAVAILABLE, Backoff()
        while True:
            async with self.limiter:
                reply = await self._try(name, prompt, digest)
            if self.review or reply.must_wait:
                return not self.review
            self.failures[name] += 1
            if self.failures[name] >= self.config.review.tries:
                return False
            await anyio.sleep(backoff.next())

    async def _try(self, name: str, prompt: str, digest: str) -> Reply:
        adapter = calls.judge_for(self.config.agent(name))
        reply, found = adapter.reply, None
        try:
            await calls.consult(adapter, prompt, self.checkout, findings.SCHEMA)
            if not reply.stop:
                found = [await self.material.verify(each) for each in findings.parse(reply.text)]
        except ValueError as problem:
            reply.ending, reply.output = "gave a malformed answer", tail(f"{reply.text}\n{problem}")
        finally:  # A call that was cancelled has cost something too.
            if found is None:
                self.trouble, self.output = f"{name} {reply.ending}.", reply.output
                with self.store.transaction():
                    self._record(name, reply, reply.ending, verdict=None, output=reply.output)
            else:
                self._accept(name, reply, digest, found)
        return reply

    def _accept(self, name: str, reply: Reply, digest: str, found: list[Finding]) -> None:
        vendor = self.config.agent(name).maker
        foreign = labels.is_foreign(self.config, self.task, vendor)
        failed = findings.blocking(found, self.config.review.fail_on)
        with self.store.transaction():
            self.review = self.store.reviews.add(
                Review(digest=digest, agent=name, vendor=vendor, findings=found)
            )
            self._record(
                name,
                reply,
                f"{'failed' if failed else 'passed'} {self.submission.commit[:10]}, "
                + (labels.CROSS if foreign else labels.SAME),
                verdict="fail" if failed else "pass",
                vendor=vendor,
                digest=digest,
                isolation={
                    "state": True,
                    "time": True,
                    "viewpoint": foreign,
                    "spec": bool(self.material.spec),
                },
                lines=[*map(findings.describe, found)],
            )

    def _record(self, name: str, reply: Reply, what: str, **facts: object) -> None:
        self.store.tasks.add_judging_cost(self.task.id, reply.cost or 0)
        self.log.record(
            "review",
            f"{name} {what} ({calls.took(reply.seconds, reply.cost)}).",
            self.task,
            "daemon",
            submission=self.submission.id,
            commit=self.submission.commit,
            **calls.spending(name, reply),
            **facts,
        )
