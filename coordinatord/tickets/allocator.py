"""Hands out ticket numbers, and tracks which numbers the files on the target have.

A reservation gives a number to a task at once, and is stored. An offer gives a number to a
placeholder in a candidate. It is kept in memory only, and the number is free again if the candidate
does not land.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count

from agents_shim.protocol import USAGE, Error
from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.git.commands import Git, TreeEntry
from coordinatord.store.database import Store
from coordinatord.store.records import Landing, Number, Task, TaskName, Ticket, TicketState
from coordinatord.tickets.ledger import Ledger, scan, without_stray_numbers
from coordinatord.tickets.series import Catalogue, Series
from coordinatord.worklog.log import WorkLog


class TicketAllocator:
    """Owns the giving out of numbers, and the ledger of the ids that are on the target."""

    def __init__(self, store: Store, log: WorkLog, git: Git) -> None:
        self._store, self._log, self._git = store, log, git
        self.catalogue = Catalogue({})
        self.counter_file: str | None = None
        self.ledger = Ledger()
        self._commit: str | None = None
        self._rules: object = None
        # The numbers in candidates that may yet land.
        self._offered: set[Number] = set()
        self.keep_offers(())

    async def follow(self, tip: str, config: Config) -> None:
        """Update the ledger to the commit `tip`, reading only the files that changed."""
        git, rules = self._git, (config.series, config.counter_file)
        files: Mapping[str, TreeEntry | None] = {}
        if rules == self._rules and self._commit:
            catalogue, ledger = self.catalogue, self.ledger
            if catalogue and tip != self._commit:
                files = {p: c.new for p, c in (await git.diff(self._commit, tip)).items()}
        else:
            catalogue, ledger = (
                Catalogue(config.series),
                Ledger(next=self._store.facts.number_floors.get()),
            )
            if catalogue:
                files = await git.files(tip)
        claims = without_stray_numbers(catalogue, await scan(git, catalogue, files), ledger.next)
        ledger = ledger.with_claims(claims).flattened()
        if config.counter_file and config.counter_file in files:
            [content] = await git.read([f"{tip}:{config.counter_file}"])
            ledger = ledger.with_counter(files[config.counter_file], content, catalogue)
        self._note_taken(frozenset().union(*claims.values()))
        if ledger.next != self.ledger.next:
            self._store.facts.number_floors.set(dict(ledger.next))
        self.catalogue, self.counter_file, self.ledger = catalogue, config.counter_file, ledger
        self._commit, self._rules = tip, rules

    def _note_taken(self, numbers: Iterable[Number]) -> None:
        """Mark the reservations of these numbers "taken", since they are now on the target.

        If our own push put them there, `mark_landed` then marks them "landed".
        """
        if taken := [t for t in map(self.holder, numbers) if t and t.state == "reserved"]:
            with self._store.transaction():
                for ticket in taken:
                    self._store.tickets.update(ticket.id, state="taken")

    def ready(self, name: str) -> Series:
        """Return a series, or raise if its numbers cannot be given now."""
        if name in self.catalogue:
            if error := self.counter_error(self.ledger):
                raise error
            return self.catalogue[name]
        known = f"the series are {some(self.catalogue)}" if self.catalogue else "there is none"
        raise Error(
            "unknown_series",
            f"coordinator.toml has no series {name}; {known}.",
            f"Use a known series, or have the operator add [series.{name}] with its paths.",
            USAGE,
        )

    def counter_error(self, ledger: Ledger) -> Error | None:
        if not (self.counter_file and ledger.counter_problem):
            return None
        return Error(
            "bad_counter",
            f"The counter file {self.counter_file} {ledger.counter_problem}.",
            "Land or push a corrected file, or correct [counter] in coordinator.toml.",
            USAGE,
        )

    def _skipped(self, name: str) -> list[int]:
        """Return the numbers that reservations skipped and that are still free, to fill gaps."""
        if not (numbers := self._store.facts.skipped_numbers.get().get(name)):
            return []
        skipped = (Number(name, number) for number in numbers)
        return [n.number for n in skipped if not self.holder(n) and n not in self.ledger.holders]

    def _next_after_highest(self, name: str, ledger: Ledger) -> int:
        """Return one more than the highest number that was ever stored or seen in a file."""
        return max(ledger.next.get(name, 1), self._store.tickets.highest_number(name) + 1)

    def _unspent(self, name: str, ledger: Ledger) -> Iterator[int]:
        """Yield the free numbers, gaps first. Some of them may be on offer to a candidate."""
        return chain(self._skipped(name), count(self._next_after_highest(name, ledger)))

    def upcoming(self, name: str) -> int:
        """Return the number that a reservation would get now."""
        unspent = self._unspent(name, self.ledger)
        return next(n for n in unspent if Number(name, n) not in self._offered)

    def reserve(self, name: str, task: Task | None) -> Ticket:
        series, number = self.ready(name), self.upcoming(name)
        with self._store.transaction():
            # The numbers in between are on offer. Remember them, in case they do not land.
            if passed := range(self._next_after_highest(name, self.ledger), number):
                skipped = {name: [*self._skipped(name), *passed]}
                fact = self._store.facts.skipped_numbers
                fact.set(fact.get() | skipped)
            owner = task.as_name if task else None
            ticket = self._add(Number(name, number), series.ticket(number), owner, "reserved")
            self._log.record("ticket", f"Reserved {ticket.ticket}.", task, ticket=ticket.ticket)
        return ticket

    def release(self, name: str) -> Ticket:
        """End a reservation. The daemon never hands the number out again, but anyone may use it."""
        ticket = self._store.tickets.reservation(name)
        if not ticket:
            raise Error(
                "not_reserved", f"{name} is not an unused reservation.", "coordinatord tickets"
            )
        with self._store.transaction():
            owner = TaskName(ticket.task_id, ticket.task) if ticket.task else None
            self._log.record("released", f"Released {name}.", owner, "operator", ticket=name)
            return self._store.tickets.update(ticket.id, state="released")

    def holder(self, number: Number) -> Ticket | None:
        """Return the stored record of who reserved or landed this number, if any."""
        return self._store.tickets.with_number(number)

    def offers(self, name: str, ledger: Ledger) -> Iterator[int]:
        """Yield numbers for placeholders that are free in `ledger`, and note each as offered."""
        for number in (Number(name, n) for n in self._unspent(name, ledger)):
            if number not in ledger.holders:
                self._offered.add(number)
                yield number.number

    def keep_offers(self, landings: Iterable[Landing]) -> None:
        """Withdraw all offers, except those in these landings and in unsettled pushes."""
        pushed = [landing for push in self._store.pushes.all() for landing in push.landings]
        self._offered.clear()
        self.add_offers([*landings, *pushed])

    def add_offers(self, landings: Iterable[Landing]) -> None:
        self._offered.update(number for landing in landings for number in landing.numbers)

    def mark_landed(self, landing: Landing, task: TaskName) -> None:
        for number, name in zip(landing.numbers, landing.tickets, strict=True):
            ticket = self.holder(number) or self._add(number, name, task, "landed")
            if not ticket.commit:
                self._store.tickets.update(
                    ticket.id,
                    state="landed",
                    task=task.name,
                    task_id=task.id,
                    commit=landing.commit,
                )

    def _add(self, number: Number, name: str, task: TaskName | None, state: TicketState) -> Ticket:
        ticket = Ticket(
            series=number.series,
            number=number.number,
            ticket=name,
            task=task.name if task else None,
            task_id=task.id if task else None,
            state=state,
            at=time.time(),
        )
        return self._store.tickets.add(ticket)
