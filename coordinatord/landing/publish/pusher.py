"""Pushes candidates that passed the gates, and decides what the queue does if that fails."""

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
from coordinatord.landing.forge.checks import EndedChecks
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.landing.publish.pull_requests import ChecksDidNotPass
from coordinatord.landing.publish.routes import UnexplainedRefusal
from coordinatord.landing.state import Part, QueueState
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import Landing
from coordinatord.system.waiting import Backoff
from coordinatord.worklog.log import WorkLog

MAX_LOST_RACES = 5


class PushResult(NamedTuple):
    """What the engine should do after a push. With the defaults, it simply goes on."""

    refusal: Refusal | None = None
    """If set, split the batch. A batch of one submission is rejected with this refusal."""
    gives_way: bool = False
    """If True, move the batch's only submission to the back of the queue."""
    checks: EndedChecks | None = None
    """The checks of the batch's pull request, if they did not pass."""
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
        self._backoff = Backoff()
        # How often someone else moved the target during our push, since our last landing.
        self._lost_races = 0
        self._landing_count = 0
        # For each submission that was refused alone: the landing count at its first refusal.
        self._first_refused_at: dict[int, int] = {}

    def note_landing(self) -> None:
        self._lost_races = 0
        self._landing_count += 1

    def batch_under_review(self, chain: Sequence[int]) -> int | None:
        """Return how many at the front of the chain have a pull request kept open for them."""
        kept = (push.submissions for _, push in self.publisher.branches.kept_requests)
        return next((len(batch) for batch in kept if batch == chain[: len(batch)]), None)

    async def push(
        self, base: str, landings: Sequence[Landing], may_push: Callable[[], bool]
    ) -> PushResult:
        # After an outage the batch may be out of date, so return and let the engine plan again.
        if not self.tip.is_reachable:
            while not self.tip.is_reachable:
                await self.tip.refreshed.wait()
            return PushResult()
        if self.state.is_blocked(Part.BYPASS):
            await self.state.changed.wait()
            return PushResult()
        try:
            await self._publish(
                base, landings, lambda: may_push() and self.config is self.settings.config
            )
            result = PushResult()
        except ChecksDidNotPass as ending:
            result = PushResult(checks=ending.checks)
        except Refusal as refusal:
            result = self._blame_batch(landings, refusal)
        except UnexplainedRefusal as unexplained:
            if not self._has_own_fault(landings, unexplained):
                # Let other submissions try. If one lands, the remote does not refuse everything.
                self.state.block(Part.PUSHING, unexplained)
                if len(landings) > 1:
                    return PushResult(unexplained.refusal, delay=self._backoff.next())
                return PushResult(gives_way=True, delay=self._backoff.next())
            result = self._blame_batch(landings, unexplained.refusal)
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

    def _blame_batch(self, landings: Sequence[Landing], refusal: Refusal) -> PushResult:
        tasks = (self.store.submissions[landing.submission].task for landing in landings)
        self.log.record(
            "declined",
            f"The batch of {some(tasks)} was turned down.",
            output=refusal.detail["output"],
        )
        return PushResult(refusal)

    def _has_own_fault(self, landings: Sequence[Landing], unexplained: UnexplainedRefusal) -> bool:
        """Say whether one submission was refused both before and after another one landed."""
        if len(landings) > 1 or not unexplained.may_blame:
            return False
        submission = landings[0].submission
        count_at_first_refusal = self._first_refused_at.setdefault(submission, self._landing_count)
        return count_at_first_refusal < self._landing_count
