"""Pushes a green prefix, and works out what a failure to do so means for the queue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.config.in_force import Settings
from coordinatord.git.target_tip import TargetTip
from coordinatord.landing import messages
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.landing.publish.routes import UnexplainedRefusal
from coordinatord.landing.state import Part, QueueState
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import Landing
from coordinatord.system.waiting import Backoff
from coordinatord.worklog.log import WorkLog

MAX_LOST_RACES = 5


class PushResult(NamedTuple):
    refusal: Refusal | None = None
    """The batch is to be split or, if it is one submission, rejected."""
    gives_way: bool = False
    """The one submission is to let the others try first."""
    delay: float = 0.0
    """How long to wait before the next push."""


@dataclass
class Pusher:
    """Owns the record of failed pushes, by which it tells a bad submission from a bad remote."""

    config: Config
    settings: Settings
    tip: TargetTip
    store: Store
    log: WorkLog
    state: QueueState
    publisher: Publisher

    def __post_init__(self) -> None:
        self._backoff, self._lost_races, self._landings = Backoff(), 0, 0
        # For each submission that was refused alone, how many landings there had been by then.
        self._first_refused_at: dict[int, int] = {}

    def note_landing(self) -> None:
        self._lost_races = 0
        self._landings += 1

    async def push(
        self, base: str, landings: Sequence[Landing], may_push: Callable[[], bool]
    ) -> PushResult:
        if not self.tip.is_reachable:
            while not self.tip.is_reachable:
                await self.tip.refreshed.wait()
            return PushResult()
        try:
            await self._publish(
                base, landings, lambda: may_push() and self.config is self.settings.config
            )
            result = PushResult()
        except Refusal as refusal:
            result = self._charge(landings, refusal)
        except UnexplainedRefusal as doubt:
            if not self._has_own_fault(landings, doubt):
                # If one of the others then lands, the remote does not refuse everything.
                self.state.block(Part.PUSHING, doubt)
                is_batch = len(landings) > 1
                return PushResult(
                    doubt.refusal if is_batch else None, not is_batch, self._backoff.next()
                )
            result = self._charge(landings, doubt.refusal)
        except Error as error:
            self.state.block(Part.PUSHING, error)
            return PushResult(delay=self._backoff.next())
        self.state.unblock(Part.PUSHING)
        return result

    async def _publish(
        self, base: str, landings: Sequence[Landing], may_push: Callable[[], bool]
    ) -> None:
        outside_moves = self.tip.outside_moves
        await self.publisher.publish(base, landings, may_push)
        if self.tip.outside_moves != outside_moves:
            self._lost_races += 1
        if self._lost_races >= MAX_LOST_RACES:
            raise messages.target_busy(self.config.target, self._lost_races)
        self._backoff.reset()

    def _charge(self, landings: Sequence[Landing], refusal: Refusal) -> PushResult:
        tasks = (self.store.submissions[landing.submission].task for landing in landings)
        self.log.record(
            "declined",
            f"The batch of {some(tasks)} was turned down.",
            output=refusal.detail["output"],
        )
        return PushResult(refusal)

    def _has_own_fault(self, landings: Sequence[Landing], doubt: UnexplainedRefusal) -> bool:
        """Say whether one submission was refused both before and after another one landed."""
        if len(landings) > 1 or not doubt.may_blame:
            return False
        return (
            self._first_refused_at.setdefault(landings[0].submission, self._landings)
            < self._landings
        )
