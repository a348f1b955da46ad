"""Which files hold which ids at one commit."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import anyio.to_thread

from coordinatord.git.commands import Git, TreeEntry
from coordinatord.store.records import Number
from coordinatord.tickets import counter
from coordinatord.tickets.documents import read_starts
from coordinatord.tickets.series import Catalogue, is_attachment

_FILES_PER_READ = 500
# How far above a series' next number a doubtful number may be, and still count as an id.
_CLOSE = 20
Claims = Mapping[str, frozenset[Number]]


class _Deleted(frozenset[Number]):
    """The claims of a file that is gone. They are empty, like those of a file with no id."""


_DELETED = _Deleted()


@dataclass(frozen=True)
class Ledger:
    """An immutable index of one commit: the ids that each file claims, and the counter file.

    Each ChainMap has two layers, a candidate's changes and then the target's entries, so making a
    candidate's ledger does not copy the target's.
    """

    claims: ChainMap[str, frozenset[Number]] = field(default_factory=lambda: ChainMap({}, {}))
    holders: ChainMap[Number, frozenset[str]] = field(default_factory=lambda: ChainMap({}, {}))
    next: Mapping[str, int] = field(default_factory=dict)
    """For each series, a number higher than every number seen so far. It never decreases."""
    counter: bytes | None = None
    counter_mode: str = "100644"
    counter_problem: str | None = "is not on the target"

    def files(self, number: Number) -> frozenset[str]:
        return self.holders.get(number, frozenset())

    def has_file(self, path: str) -> bool:
        return self.claims.get(path, _DELETED) is not _DELETED

    def with_claims(self, changed: Claims) -> Ledger:
        claims, holders, upcoming = self.claims.copy(), self.holders.copy(), dict(self.next)
        for path, numbers in changed.items():
            for number in claims.get(path, frozenset()) - numbers:
                holders[number] -= {path}
            for number in numbers:
                holders[number] = holders.get(number, frozenset()) | {path}
                upcoming[number.series] = max(upcoming.get(number.series, 1), number.number + 1)
            claims[path] = numbers
        return replace(self, claims=claims, holders=holders, next=upcoming)

    def with_counter(
        self, entry: TreeEntry | None, content: bytes | None, series: Iterable[str] = ()
    ) -> Ledger:
        if entry is None or content is None:
            return replace(self, counter=None, counter_problem=Ledger.counter_problem)
        try:
            numbers = counter.read(content, series)
        except counter.Unreadable as problem:
            return replace(self, counter=None, counter_problem=str(problem))
        upcoming = dict(self.next)
        for name, number in numbers.items():
            upcoming[name] = max(number, self.next.get(name, 1))
        return replace(
            self, next=upcoming, counter=content, counter_mode=entry.mode, counter_problem=None
        )

    def flattened(self) -> Ledger:
        """Merge the changes into the shared layer, so that later copies are cheap again."""
        new_claims, shared_claims = self.claims.maps
        new_holders, shared_holders = self.holders.maps
        return replace(
            self,
            claims=ChainMap({}, {**shared_claims, **new_claims}),
            holders=ChainMap({}, {**shared_holders, **new_holders}),
        )


def without_stray_numbers(
    catalogue: Catalogue, claims: Claims, upcoming: Mapping[str, int]
) -> Claims:
    """Drop the claims that are more likely a year or a picture's size than an id.

    Such a number counts as an id only if it is less than _CLOSE above the series' next number.
    """

    def is_doubtful(path: str, number: Number) -> bool:
        is_year = 1990 <= number.number < 2100 and not catalogue[number.series].has_prefix
        return is_year or is_attachment(path)

    reached = dict(upcoming)
    ascending = sorted((number, path) for path, numbers in claims.items() for number in numbers)
    kept = dict(claims)
    for number, path in ascending:
        if not is_doubtful(path, number):
            reached[number.series] = max(reached.get(number.series, 1), number.number + 1)
    for number, path in ascending:
        if number.number < reached.get(number.series, 1) + _CLOSE:
            reached[number.series] = max(reached.get(number.series, 1), number.number + 1)
        else:
            kept[path] -= {number}
    return kept


def claims_of(
    catalogue: Catalogue, files: Mapping[str, object | None], contents: Mapping[str, bytes]
) -> Claims:
    return {
        path: catalogue.claims(path, contents.get(path, b"")) if present else _DELETED
        for path, present in files.items()
    }


async def scan(git: Git, catalogue: Catalogue, files: Mapping[str, TreeEntry | None]) -> Claims:
    """Find the claims of any number of files, in bounded memory and off the event loop."""
    covered = await anyio.to_thread.run_sync(list, filter(catalogue.covering, files))
    claims: dict[str, frozenset[Number]] = {}
    for start in range(0, len(covered), _FILES_PER_READ):
        part = {path: files[path] for path in covered[start : start + _FILES_PER_READ]}
        contents = await read_starts(git, part)
        claims |= await anyio.to_thread.run_sync(claims_of, catalogue, part, contents)
    return claims
