"""Group commit: requests that arrive together share one write to disk."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import anyio.lowlevel

from agents_shim.protocol import Json
from coordinatord.store.database import Store
from coordinatord.store.records import StoredAnswer

KEPT_REPLIES = 50_000


@dataclass
class _Write:
    request: str
    effect: Callable[[], Json]
    outcome: Json | Exception | None = None


class Batcher:
    """Owns the stored answers, by which a repeated request takes effect only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[_Write] = []
        # In memory, because an index of random ids would dirty a page of the file for each one.
        self._rows = OrderedDict(store.answers.ids_by_request())

    def earlier_answer(self, request: str) -> Json | None:
        # Check the row: its transaction may have failed, and another answer may have reused its id.
        row = self._rows.get(request)
        stored = self._store.answers.get(row) if row else None
        return stored.answer if stored and stored.request == request else None

    async def once(self, request: str, effect: Callable[[], Json]) -> Json:
        """Apply an effect and store its answer in one transaction, or repeat the stored answer."""
        write = _Write(request, effect)
        self._waiting.append(write)
        # Let the other ready requests join; whoever comes back first writes for all.
        await anyio.lowlevel.cancel_shielded_checkpoint()
        if write.outcome is None:
            self._flush()
        if isinstance(write.outcome, Exception):
            raise write.outcome
        assert write.outcome is not None
        return write.outcome

    def _flush(self) -> None:
        batch, self._waiting = self._waiting, []
        try:
            with self._store.transaction():
                for write in batch:
                    try:
                        write.outcome = self._apply(write)
                    except Exception as error:
                        if not self._store.in_transaction:
                            raise
                        write.outcome = error
        except Exception as error:
            for write in batch:
                write.outcome = error

    def _apply(self, write: _Write) -> Json:
        if earlier := self.earlier_answer(write.request):
            return earlier
        with self._store.savepoint():
            reply = self._store.answers.add(
                StoredAnswer(request=write.request, answer=write.effect())
            )
        self._rows[write.request] = reply.id
        if len(self._rows) > KEPT_REPLIES:
            self._rows.popitem(last=False)
        if reply.id % 100 == 0:
            self._store.answers.delete_before(reply.id - KEPT_REPLIES)
        return reply.answer
