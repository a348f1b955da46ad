"""What can be run on a candidate, and how it can end."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

ERROR_LINE = re.compile(
    r"(?i)\b(error|fail(ed|ure|s)?|fatal|panic(ked)?|assert\w*|not met)\b|error: |\S:\d+:|✖|❌"
)


class StepKind(Enum):
    SET_UP = auto()  # checking out, or the set-up command
    GENERATOR = auto()
    HOOK = auto()
    GATE = auto()
    REQUEST_CHECKS = auto()  # the forge's checks on a pull request


class Step(NamedTuple):
    """Something that a candidate has to pass. The kind keeps our names apart from gates' names."""

    kind: StepKind
    name: str


class Failing(Enum):
    """The way in which a step did not pass."""

    FAILED = auto()
    TIMED_OUT = auto()
    OVERDUE = auto()
    """It ran far longer than usual, and was stopped before its timeout. This never blames."""
    UNANSWERED = auto()
    """CI gave no verdict on it, though CI works. This never blames."""
    ALTERED = auto()
    """It passed, but changed tracked files on the way."""
    SILENCED = auto()
    """It passed, but without some tests that ran on the target."""


@dataclass(frozen=True)
class Verdict:
    failed: Step | None = None
    how: Failing = Failing.FAILED
    ending: str = ""
    """How the failed step ended, in words that follow its name."""
    output: str = ""
    tests: Mapping[str, str] = field(default_factory=dict)
    """The tests that failed or were silenced, each with its message."""
    can_probe: bool = False
    """Whether those tests can be run by themselves."""
    loaded: frozenset[str] = frozenset()
    """For a probe: the files that its tests loaded, if the runner can tell."""
    ran: frozenset[Step] = frozenset()
    """The steps that really ran and passed, unlike those that were skipped or remembered."""
    seconds: float = 0.0
    commit: str | None = None
    """For CI: the commit that it ran on, which for a second run is a copy of the candidate."""
    surroundings: str | None = None
    """For a pass: a digest of all that the gates could see outside the candidate."""


class Purpose(StrEnum):
    PREFIX = auto()  # a candidate of the chain
    PROBE = auto()  # only some tests, on a candidate of the chain
    RERUN = auto()  # a suspect, alone on the target
    CONTROL = auto()  # one step on the target itself
    TRIAL = auto()  # a submission alone on a red target, which it may fix
    CHECK = auto()  # an agent's question, which lands nothing


class EarlyStop(NamedTuple):
    """When a run may be stopped before its end."""

    stop_at_failure: bool = False
    only_in_first_half: bool = False
    """Let a run go on if it fails late. Its rest then costs less than another red run would."""
    least_patience: float | None = None
    """Stop a gate that has taken several times its usual length, and at least these seconds."""
