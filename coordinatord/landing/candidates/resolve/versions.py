"""The three versions of anything that is merged."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class NeedsJudgement(Exception):
    """The conflict is left to the branch's author."""


class Versions(NamedTuple, Generic[T]):
    base: T
    ours: T
    theirs: T

    def map(self, function: Callable[[T], U]) -> Versions[U]:
        return Versions(function(self.base), function(self.ours), function(self.theirs))

    @property
    def all_differ(self) -> bool:
        return self.base != self.ours != self.theirs != self.base

    def merged(self) -> T:
        """Return the version of the side that made a change."""
        if self.all_differ:
            raise NeedsJudgement("both sides changed the same thing")
        return self.theirs if self.ours == self.base else self.ours
