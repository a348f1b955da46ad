"""What the planner is told, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple


@dataclass(frozen=True)
class Verdict:
    failed: str | None = None
    """The gate that failed, if one did."""
    ran: frozenset[str] = frozenset()
    """The gates that really ran and passed, unlike those skipped or known from the cache."""
    seconds: float = 0.0
    ending: str = ""
    output: str = ""
    surroundings: str | None = None
    """For a pass: a digest of all that the gates could see outside the candidate."""


class Link(NamedTuple):
    """One candidate of the chain: the target plus every submission up to this one."""

    submission: int
    candidate: str
    verdict: Verdict | None = None
    refused: bool = False


class Purpose(StrEnum):
    PREFIX = "prefix"  # a candidate of the chain
    RERUN = "rerun"  # a suspect, alone on the target
    CONTROL = "control"  # one gate on the target itself
    TRIAL = "trial"  # a submission alone on a red target, which it may fix
    CHECK = "check"  # an agent's question; lands nothing


class Job(NamedTuple):
    purpose: Purpose
    name: str = ""
    """A prefix's candidate, or a control's gate."""
    submission: int = 0


class Ruling(Enum):
    GUILTY = auto()
    FLAKE = auto()
    TARGET_RED = auto()
    TARGET_GREEN = auto()


@dataclass(frozen=True)
class Decision:
    jobs: Sequence[Job] = ()
    """All that should be running; anything else is to be cancelled."""
    land: int = 0
    """How many links to push."""
    culprit: Link | None = None
    """A link that has just left the lineup."""
    again: bool = False
    """The lineup has changed: build its chain, and plan again."""
