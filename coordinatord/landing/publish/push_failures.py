"""Pushes a green prefix, and works out what a failure to do so means for the queue."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import anyio

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.core import Core
from coordinatord.landing import messages
from coordinatord.landing.blocks import Blocks
from coordinatord.landing.candidates.builder import Candidate
from coordinatord.landing.planner import Planner
from coordinatord.landing.publish.publisher import TARGET, Publisher
from coordinatord.landing.publish.routes import Doubt
from coordinatord.store.outcomes import Refusal
from coordinatord.system.waiting import Backoff

PUSH = "push"
MAX_LOST_RACES = 5


class PushFailures:
    def __init__(self, core: Core, publisher: Publisher, blocks: Blocks, planner: Planner) -> None:
        self._core, self._publisher, self._blocks = core, publisher, blocks
        self._planner = planner
        self._backoff, self._lost_races, self._landings = Backoff(), 0, 0
        # For each submission that was refused alone, how many landings there had been by then.
        self._doubted: dict[int, int] = {}

    def note_landing(self) -> None:
        self._lost_races = 0
        self._landings += 1

    async def land(self, candidates: Sequence[Candidate], valid: Callable[[], bool]) -> None:
        if TARGET in self._blocks:
            await self._publisher.recovered()
            return
        try:
            await self._publish(candidates, valid)
        except (Refusal, Error) as failure:
            if isinstance(failure, Refusal):
                self._charge(candidates, failure)
            elif not (isinstance(failure, Doubt) and self._resolve(candidates, failure)):
                self._blocks.set(PUSH, failure)
                await anyio.sleep(self._backoff.next())
                return
        self._blocks.set(PUSH, None)

    async def _publish(self, candidates: Sequence[Candidate], valid: Callable[[], bool]) -> None:
        began, moves = time.monotonic(), self._publisher.outside_moves
        landings = [candidate.landing for candidate in candidates]
        await self._publisher.publish(candidates[0].parent, landings, valid)
        self._planner.push_seconds = time.monotonic() - began
        self._lost_races += self._publisher.outside_moves != moves
        if self._lost_races >= MAX_LOST_RACES:
            raise messages.target_busy(self._core.config.target, self._lost_races)
        self._backoff.reset()

    def _charge(self, candidates: Sequence[Candidate], refusal: Refusal) -> None:
        """The planner splits a refused batch, and rejects a submission that is refused alone."""
        candidates[-1].refusal = refusal
        text = f"The batch of {some(each.work.task.name for each in candidates)} was turned down."
        self._core.record("declined", text, output=refusal.detail["output"])

    def _resolve(self, candidates: Sequence[Candidate], doubt: Doubt) -> bool:
        """Let the others try: if one of them lands, the remote does not refuse everything."""
        if len(candidates) > 1:
            candidates[-1].refusal = doubt.refusal
            return False
        id = candidates[0].work.id
        if doubt.may_blame and self._doubted.setdefault(id, self._landings) < self._landings:
            del self._doubted[id]
            self._charge(candidates, doubt.refusal)
            return True
        self._planner.send_back(id)
        return False
