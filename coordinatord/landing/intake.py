"""Takes submissions in, in order, has them reviewed, and passes them on to the engine."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field, replace

import anyio
from anyio.abc import TaskGroup

from agents_shim.protocol import Error
from coordinatord.config import Config
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing.admission import Admission, Judgement
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.change import ProposedChange, Work, read_work
from coordinatord.landing.engine import Engine
from coordinatord.landing.rulings import Rulings
from coordinatord.landing.state import Part, QueueState
from coordinatord.landing.submissions import Submissions
from coordinatord.landing.urgency import urgent_submissions
from coordinatord.review.panel import ReviewPanel
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Refusal, State
from coordinatord.store.records import Submission
from coordinatord.system.waiting import Backoff, Bell, first_of


@dataclass
class Intake:
    """Owns the queued submissions that the engine does not have yet."""

    config: Config
    room: CleanRoom
    store: Store
    state: QueueState
    submissions: Submissions
    merger: Merger
    admission: Admission
    panel: ReviewPanel
    rulings: Rulings
    engine: Engine
    reviewing: set[int] = field(default_factory=set, init=False)
    _inbox: deque[int] = field(default_factory=deque, init=False)
    _bell: Bell = field(default_factory=Bell, init=False)

    def take(self, id: int) -> None:
        """Read a submission again, since it is new or has changed. The engine drops its copy."""
        self.engine.withdraw(id)
        if id not in list(self._inbox)[1:]:
            self._inbox.append(id)
        self.engine.expect(len(self._inbox))
        self._bell.ring()

    async def run(self) -> None:
        backoff = Backoff()
        async with anyio.create_task_group() as group:
            while True:
                while self._inbox:
                    try:
                        await self._read(self.store.submissions.get(self._inbox[0]), group)
                    except Error as error:
                        # To the back, in case it is only this one that git cannot read.
                        self._inbox.rotate(-1)
                        self.state.block(Part.INTAKE, error)
                        self.engine.expect(0)
                        await self._bell.wait(backoff.next())
                    else:
                        self._inbox.popleft()
                        self.engine.expect(len(self._inbox))
                        backoff.reset()
                self.state.unblock(Part.INTAKE)
                await self._bell.wait()

    async def _read(self, submission: Submission | None, group: TaskGroup) -> None:
        if (
            not submission
            or submission.state is not State.QUEUED
            or submission.id in self.reviewing
        ):
            return
        tip, outside_moves = self.room.tip.commit, self.room.tip.outside_moves
        work = await read_work(self.room, self.store.tasks[submission.task_id], submission, tip)
        if not self.panel.is_in_use:
            self.panel.set_label(submission.id, None)
            self._pass_on(work, outside_moves)
            return
        try:
            change = (await self.merger.merge(tip, work)).proposed(self.config, work, tip)
            judgement = await self.admission.judge(change)
            judgement.require_no_objection()
        except Refusal as refusal:
            group.start_soon(self.rulings.refuse, submission.id, refusal, outside_moves)
        else:
            self.reviewing.add(submission.id)
            group.start_soon(self._review, change, judgement, outside_moves)

    def _pass_on(self, work: Work, outside_moves: int) -> None:
        """An outside push meanwhile may have changed what is new in it, and what it undoes."""
        if self.room.tip.outside_moves != outside_moves:
            self.take(work.id)
        elif self.store.submissions[work.id].state is State.QUEUED:
            self.engine.admit(work)
            if work.id in urgent_submissions(self.store):
                self.put_urgent_first()

    def put_urgent_first(self) -> None:
        """Move bumped work to the front. Only a push that has begun stays ahead of it."""
        planner = self.engine.planner
        pushing = [id for id in planner.lineup if id in self.submissions.in_flight]
        urgent = [
            id
            for id in urgent_submissions(self.store)
            if id in planner.lineup and id not in pushing
        ]
        front, self.engine.urgent = [*pushing, *urgent], set(urgent)
        if planner.lineup[: len(front)] == front:
            return
        for id in urgent:
            planner.send_back(id)  # This ends any search that relied on its old place in a batch.
        for id in reversed(front):
            planner.move_to_front(id)
        self.engine.wake()

    async def _review(
        self, change: ProposedChange, judgement: Judgement, outside_moves: int
    ) -> None:
        work, answers = change.work, list[Refusal | None]()

        async def ask() -> None:
            answers.append(
                await self.panel.judge(
                    work.submission,
                    change.base,
                    change.changes,
                    change.resolved,
                    judgement.approved,
                )
            )

        # The wait ends when the submission is cancelled or replaced.
        await first_of(ask, lambda: self.submissions.wait(work.id, math.inf))
        self.reviewing.discard(work.id)
        if answers and (refusal := answers[0]):
            refusal.judged_change = judgement.fingerprints
            await self.rulings.refuse(work.id, refusal, outside_moves)
        elif answers:
            self._pass_on(
                replace(
                    work, reviewed=judgement.fingerprints, reviewed_resolutions=change.resolved
                ),
                outside_moves,
            )
