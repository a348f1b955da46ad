"""Gets one reviewer's findings on one change, or the reason why there are none."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import anyio

from agents_shim.text import tail
from coordinatord.config import Config
from coordinatord.core import Core
from coordinatord.models import calls
from coordinatord.models.clients.base import Reply
from coordinatord.review import findings, labels
from coordinatord.review.inputs import ReviewInput
from coordinatord.store.records import Finding, Review, Submission, Task
from coordinatord.system.waiting import Backoff

TOO_LARGE, UNAVAILABLE = "review_too_large", "review_unavailable"
RATE_LIMIT_SECONDS = 30.0


@dataclass
class ReviewerCall:
    core: Core
    config: Config
    limiter: anyio.CapacityLimiter
    submission: Submission
    task: Task
    material: ReviewInput
    name: str
    paths: list[str]
    review: Review | None = None
    reason: str = UNAVAILABLE
    trouble: str = ""
    output: str = ""

    @property
    def vendor(self) -> str | None:
        return self.review.vendor if self.review else self.config.agent(self.name).maker

    async def run(self) -> None:
        profile = self.config.agent(self.name)
        prompt = await self.material.prompt(self.paths, profile.rubric)
        who = self.name, profile.client, profile.command, profile.model, profile.args, profile.maker
        digest = hashlib.sha256(ascii((who, prompt)).encode()).hexdigest()
        self.review = self.core.store.reviews.last(digest=digest)
        if not self.review:
            await self._insist(self.name, prompt, digest)
        fallback = self.config.review.fallback
        if not self.review and fallback and fallback != self.name:
            seat = self.config.agent(fallback).maker, self.paths
            label = labels.earned(self.config, self.task, [seat])
            text = f"{self.trouble} {fallback} stands in for it ({label})."
            self.core.record("warning", text, self.task.name, submission=self.submission.id)
            self.core.notify("review_fallback", text, task=self.task.name)
            await self._insist(fallback, prompt, digest)

    async def _insist(self, name: str, prompt: str, digest: str) -> None:
        if len(prompt) > (most := self.config.agent(name).max_input):
            self.reason = TOO_LARGE
            self.trouble = f"{name} takes {most} characters, and this needs {len(prompt)}."
            return
        self.reason, backoff = UNAVAILABLE, Backoff()
        for left in reversed(range(self.config.review.tries)):
            async with self.limiter:
                reply = await self._try(name, prompt, digest)
            if self.review or not left:
                return
            await anyio.sleep(backoff.next() + RATE_LIMIT_SECONDS * (reply.stop == "rate_limit"))

    async def _try(self, name: str, prompt: str, digest: str) -> Reply:
        core, adapter = self.core, calls.judge_for(self.config.agent(name))
        reply, found = adapter.reply, None
        try:
            await calls.consult(adapter, prompt, core.layout.checkout, findings.SCHEMA)
            if not reply.stop:
                found = [await self.material.verify(each) for each in findings.parse(reply.text)]
        except ValueError as problem:
            reply.ending, reply.output = "gave a malformed answer", tail(f"{reply.text}\n{problem}")
        finally:  # A call that was cancelled has cost something too.
            if found is None:
                self.trouble, self.output = f"{name} {reply.ending}.", reply.output
                self._record(name, reply, reply.ending, verdict=None, output=reply.output)
            else:
                self._accept(name, reply, digest, found)
        return reply

    def _accept(self, name: str, reply: Reply, digest: str, found: list[Finding]) -> None:
        vendor = self.config.agent(name).maker
        foreign = labels.is_foreign(self.config, self.task, vendor)
        failed = findings.blocking(found, self.config.review.fail_on)
        with self.core.store.transaction():
            self.review = self.core.store.reviews.add(
                digest=digest, agent=name, vendor=vendor, findings=found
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
        self.core.record(
            "review",
            f"{name} {what} ({calls.took(reply.seconds, reply.cost)}).",
            self.task.name,
            "daemon",
            submission=self.submission.id,
            commit=self.submission.commit,
            **calls.spending(name, reply),
            **facts,
        )
