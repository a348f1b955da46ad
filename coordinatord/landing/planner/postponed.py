"""Red batches that wait at the back of the lineup.

A run on fresh submissions lands more than one that searches a red batch, so the fresh go first.
"""

from __future__ import annotations

from collections.abc import Sequence

from coordinatord.landing.planner.terms import Link

# Fewer fresh submissions than this are not worth the change of order.
ENOUGH_BEHIND = 3
# Beyond this many the search begins anyway, since the target may be at fault.
MAX_BATCHES = 3


class Postponed:
    def __init__(self) -> None:
        # Each member of a batch, with the link at which the batch was red.
        self._reds: dict[int, Link] = {}
        # A batch gives way only once, so it cannot starve.
        self._ever: set[int] = set()

    def __contains__(self, submission: int) -> bool:
        return submission in self._reds

    def admit(self, batch: Sequence[Link], behind: int) -> bool:
        """Say whether a batch that was red at its last link is to give way to those behind it."""
        members = [link.submission for link in batch]
        room = len(set(self._reds.values())) < MAX_BATCHES
        if yields := room and behind >= ENOUGH_BEHIND and self._ever.isdisjoint(members):
            self._reds |= dict.fromkeys(members, batch[-1])
            self._ever.update(members)
        return yields

    def recall(self, link: Link) -> Link:
        """The last link of a batch is still red, though it has been built again."""
        red = self._reds.get(link.submission)
        if red and red.submission == link.submission and not link.verdict:
            return link._replace(verdict=red.verdict)
        return link

    def landed(self, submission: int) -> None:
        self._reds.pop(submission, None)

    def left(self, submission: int) -> None:
        """The fault may have left with it, so nothing is known against the rest of its batch."""
        self._ever.discard(submission)
        if red := self._reds.get(submission):
            self._reds = {member: link for member, link in self._reds.items() if link != red}

    def forget(self) -> None:
        self._reds.clear()
