"""What the planner is told, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from coordinatord.landing.verdicts import Purpose, Step, Verdict


class Link(NamedTuple):
    """One candidate of the chain: the target plus every submission up to this one."""

    submission: int
    candidate: str
    is_green: bool = False
    is_refused: bool = False
    """A push that ended with it was refused."""
    is_running: bool = False
    """An earlier daemon left CI running on it."""


class Job(NamedTuple):
    """One run. It is on a `candidate` of the chain, on one `submission` alone, or on the target."""

    purpose: Purpose
    candidate: str = ""
    submission: int = 0
    step: Step | None = None
    """For a control or a probe: the one step that is in question."""
    tests: tuple[str, ...] = ()
    """If there are any, only these tests are run."""


class Ruling(Enum):
    SUSPECTED = auto()
    CLEARED = auto()
    FLAKE = auto()
    GUILTY = auto()
    TARGET_RED = auto()


class Conclusion(NamedTuple):
    """Something that the planner has concluded, and that others must be told."""

    ruling: Ruling
    submission: int
    failure: Verdict


@dataclass(frozen=True)
class Decision:
    jobs: Sequence[Job] = ()
    """All that should be running. Anything else is to be cancelled."""
    land: int = 0
    """How many links to push."""
    again: bool = False
    """The lineup has changed, so build its chain and plan again."""
