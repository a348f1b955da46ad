"""Takes submissions in, in order, and passes on those that may be gated."""

from __future__ import annotations

import math
import shlex
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import anyio

from agents_shim.protocol import Error
from coordinatord.core import Core
from coordinatord.landing.admission import holds
from coordinatord.landing.blocks import Blocks
from coordinatord.landing.candidates.merging import Merged, Merger
from coordinatord.landing.candidates.work import Work, read_work
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.landing.submissions import Submissions
from coordinatord.review.panel import ReviewPanel
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import State, Submission
from coordinatord.system.waiting import Backoff, Bell, first_of

_SOURCE = "intake"


class Intake:
    def __init__(
        self,
        core: Core,
        merger: Merger,
        publisher: Publisher,
        submissions: Submissions,
        blocks: Blocks,
        admit: Callable[[Work], None],
        wake: Callable[[], None],
    ) -> None:
        self._core, self._merger, self._publisher = core, merger, publisher
        self._submissions, self._blocks, self._admit = submissions, blocks, admit
        self._wake = wake
        self.inbox: deque[int] = deque()
        # The merges that `submit` made to see that there was something to land.
        self.previews: dict[int, tuple[Work, Merged]] = {}
        self.reviewing: set[int] = set()
        self._panel = ReviewPanel(core, submissions)
        self._bell = Bell()
        self._second_chances: set[int] = set()

    def add(self, id: int) -> None:
        self.inbox.append(id)
        self._bell.ring()

    async def run(self) -> None:
        backoff = Backoff()
        async with anyio.create_task_group() as self._group:
            if self._core.config.roles.reviewers:
                self._group.start_soon(self._watch_specs)
            while True:
                while self.inbox:
                    try:
                        await self._take(self._core.store.submissions[self.inbox[0]])
                    except Error as error:
                        # To the back, in case it is only this one that git cannot read.
                        self.inbox.rotate(-1)
                        self._blocks.set(_SOURCE, error)
                        self._wake()
                        await self._bell.wait(backoff.next())
                    else:
                        self.inbox.popleft()
                        self._wake()
                        backoff.reset()
                self._blocks.set(_SOURCE, None)
                await self._bell.wait()

    async def _take(self, submission: Submission) -> None:
        preview = self.previews.pop(submission.id, None)
        # Submitting the same commit again leaves a preview that no submission comes for.
        self.previews = {id: each for id, each in self.previews.items() if id > submission.id}
        if submission.state is not State.QUEUED or submission.id in self.reviewing:
            return
        tip, moves = self._publisher.tip, self._publisher.outside_moves
        try:
            if preview and preview[1].onto == tip and preview[1].clean:
                work, merged = preview
            else:
                task = self._core.store.tasks[submission.task_id]
                work = await read_work(self._core.room, task, tip, submission.commit, submission.id)
                merged = await self._merger.merge(tip, work)
            with suppress(Error):  # The chain meets it again, and lets the others pass.
                merged.insist(self._core.config.target)
            await self._hold(submission, work, merged)
        except Refusal as refusal:
            self.refuse(submission.id, refusal, moves)
            return
        if self._panel.is_due(submission):
            self.reviewing.add(submission.id)
            self._group.start_soon(self._review, work, merged, moves)
        else:
            self._pass_on(work, moves)

    def _pass_on(self, work: Work, moves: int) -> None:
        """An outside push meanwhile may have changed what is new in it, and what it undoes."""
        if self._publisher.outside_moves == moves:
            self._admit(work)
        else:
            self.add(work.id)

    async def _review(self, work: Work, merged: Merged, moves: int) -> None:
        async def judge() -> None:
            refusal = await self._panel.judge(work.id, merged)
            self.reviewing.discard(work.id)
            if refusal:
                self.refuse(work.id, refusal, moves)
            else:
                self._pass_on(work, moves)

        # The wait ends when the submission is cancelled or replaced.
        await first_of(judge, lambda: self._submissions.wait(work.id, math.inf))
        if self._core.store.submissions[work.id].state is not State.QUEUED:
            self.reviewing.discard(work.id)

    async def _watch_specs(self) -> None:
        """A verdict holds for one spec, so a new one sends what is queued back to review."""
        store = self._core.store
        while True:
            seen = store.entries.highest("seq")
            await self._core.logged.wait()
            for entry in store.entries.find(kind="spec", seq__above=seen):
                for each in store.submissions.find(task=entry.task, state=State.QUEUED):
                    if each.id not in self._submissions.in_flight:
                        self._submissions.on_change(each.id)

    async def _hold(self, submission: Submission, work: Work, merged: Merged) -> None:
        found = await holds.concerns(self._core, merged, work)
        if reasons := [reason for reason in found if reason not in submission.approved]:
            raise Refusal(
                reasons[0],
                " ".join(found[reason][0] for reason in reasons),
                f"If that is a mistake, correct it and submit again. If not, ask the operator to "
                f"run: coordinatord approve {shlex.quote(submission.task)}",
                State.HELD,
                files=sorted({file for reason in reasons for file in found[reason][1]}),
                reasons=reasons,
            )

    def refuse(self, id: int, refusal: Refusal, moves: int) -> None:
        """Reject or hold a submission that was judged after so many outside moves of the target."""
        self._group.start_soon(self._refuse, id, refusal, moves)

    async def _refuse(self, id: int, refusal: Refusal, moves: int) -> None:
        # The judgement may rest on a stale tip, or on one that holds this very submission.
        await self._publisher.catch_up()
        if self._publisher.outside_moves != moves and id not in self._second_chances:
            self._second_chances.add(id)
            self.add(id)
        else:
            self._second_chances.discard(id)
            self._submissions.refuse(id, refusal)
