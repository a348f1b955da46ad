"""Passes the engine's conclusions on to the submissions, their agents and the stored record."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from agents_shim.protocol import Error
from coordinatord.config import Config
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing import messages
from coordinatord.landing.admission import NeedsReview
from coordinatord.landing.change import Work
from coordinatord.landing.submissions import Submissions
from coordinatord.landing.verdicts import Verdict
from coordinatord.store.database import Store
from coordinatord.store.facts import TrackRecord
from coordinatord.store.outcomes import Refusal
from coordinatord.worklog.log import WorkLog

RECENT_LANDINGS = 200


class Rulings:
    """Owns the last step before a submission is refused: making sure that the tip was current."""

    def __init__(
        self, config: Config, room: CleanRoom, store: Store, log: WorkLog, submissions: Submissions
    ) -> None:
        self._log = log
        self._config, self._room, self._store, self._submissions = config, room, store, submissions
        self.take_again: Callable[[int], None] = lambda _: None
        """Sends a submission back to the intake."""
        self._second_chances: set[int] = set()

    async def refuse(self, id: int, refusal: Refusal, outside_moves: int) -> None:
        """Reject or hold a submission that was judged after this many outside moves."""
        if isinstance(refusal, NeedsReview):
            self.take_again(id)
            return
        # The judgement may rest on a stale tip, or on one that holds this very submission.
        await self._room.tip.refresh()
        if self._room.tip.outside_moves != outside_moves and id not in self._second_chances:
            self._second_chances.add(id)
            self.take_again(id)
        else:
            self._second_chances.discard(id)
            self._submissions.refuse(id, refusal)

    async def blame(
        self, work: Work, failure: Verdict, resolved: Sequence[str], outside_moves: int
    ) -> None:
        since_start = await self._room.git.run(
            "rev-list", f"{work.task.base}..{self._room.tip.commit}", check=False
        )
        newer = set(since_start.text.split())
        ahead = [
            each.task
            for each in self._store.submissions.recently_landed(RECENT_LANDINGS)
            if each.landing and each.landing.commit in newer and each.task_id != work.task.id
        ]
        await self.refuse(
            work.id,
            messages.gate_failed(failure, list(dict.fromkeys(ahead)), resolved),
            outside_moves,
        )

    def suspect(self, id: int, failure: Verdict) -> None:
        self._submissions.note_suspicion(
            id, messages.failure(failure), messages.failure_detail(failure)
        )

    def clear(self, id: int, flake: Verdict | None = None) -> None:
        self._submissions.note_suspicion(id, None, {})
        if flake and flake.failed:
            self._submissions.note_flake(id, flake.failed.name, flake.tests)

    def warn_of_unsteady_surroundings(self, work: Work) -> None:
        text = (
            "A copied file, a tag or a tool changed during each of its gate runs. It lands on "
            "the last pass."
        )
        self._log.record("warning", text, work.task)

    def red_target(self, failure: Verdict) -> Error:
        return messages.target_red(self._config.target, failure)

    def save(self, record: TrackRecord) -> None:
        with suppress(Error):  # It only tunes the planner, so a full disk may lose it.
            self._store.facts.track_record.set(record)
