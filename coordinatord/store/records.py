"""One record type for each table. The first field is the row's key."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct, field

Author = Literal["agent", "daemon", "operator"]


class Worktree(Struct, frozen=True):
    id: int
    block: int
    """Which range of ports it has."""
    state: Literal["making", "spare", "taken"] = "making"
    """Making: it is nobody's, as while it is made or removed, so a new daemon discards it."""
    commit: str = ""
    branch: str | None = None
    size: int = 0
    """Bytes on disk, if it was ever a spare."""
    provided: list[str] = field(default_factory=list)
    """The ignored files that its set-up made."""


class Agent(Struct, frozen=True):
    """Who works on a task, as far as the shim could tell."""

    vendor: str | None = None
    pid: int | None = None
    born: float | None = None
    """The process's start time, since process ids are reused."""
    transcript: str | None = None
    ended: float | None = None


class Task(Struct, frozen=True):
    id: int
    name: str
    worktree: int
    path: str
    branch: str
    base: str
    """The target's tip when the task began."""
    started: float
    spec: str = ""
    read_only: bool = False
    ticket: str | None = None
    agent: Agent | None = None
    finished: float | None = None


class State(StrEnum):
    QUEUED = "queued"
    HELD = "held"
    LANDED = "landed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"


OPEN = (State.QUEUED, State.HELD)


class Number(Struct, frozen=True, order=True):
    series: str
    number: int


class Rename(Struct, frozen=True):
    path: str
    number: Number


class Landing(Struct, frozen=True):
    """What a submission is, or would be, on the target."""

    submission: int
    commit: str
    numbers: list[Number] = field(default_factory=list)
    tickets: list[str] = field(default_factory=list)
    renames: dict[str, Rename] = field(default_factory=dict)
    """What became of each file that had a placeholder."""


class Submission(Struct, frozen=True):
    id: int
    task_id: int
    task: str
    commit: str
    submitted: float
    state: State = State.QUEUED
    reason: str | None = None
    message: str = ""
    detail: dict[str, Any] = field(default_factory=dict)
    approved: list[str] = field(default_factory=list)
    """The reasons for holding it that the operator has waived."""
    review: str | None = None
    flakes: int = 0
    landing: Landing | None = None
    decided: float | None = None
    seen: bool = False
    """Whether the agent has been told the outcome."""


class Carried(Struct, frozen=True):
    """A commit that was new in a submission. Other tasks may have it too."""

    id: int
    submission: int
    commit: str


class Push(Struct, frozen=True):
    """The intent to move the target from `base` to `commit`, recorded before the attempt."""

    id: int
    commit: str
    base: str
    landings: list[Landing]


class Ticket(Struct, frozen=True):
    id: int
    series: str
    number: int
    ticket: str
    task: str | None
    state: Literal["reserved", "landed", "released", "taken"]
    """Taken: it was reserved here, and reached the target by an outside push."""
    at: float
    commit: str | None = None


class Run(Struct, frozen=True):
    """One gate on one tree. Runs that passed are the verdict cache."""

    id: int
    gate: str
    digest: str
    tree: str
    commit: str
    purpose: str
    slot: int
    tasks: list[str]
    started: float
    seconds: float = 0
    result: Literal["running", "passed", "failed", "cancelled"] = "running"


class Finding(Struct, frozen=True):
    severity: Literal["blocker", "major", "minor"]
    text: str
    file: str | None = None
    line: int | None = None
    verified: bool = True
    """False if the place that it cites does not exist."""


class Review(Struct, frozen=True):
    """One reviewer's valid answer. The digest covers all that it was given, and its settings."""

    id: int
    digest: str
    agent: str
    vendor: str | None
    findings: list[Finding]


class LogEntry(Struct, frozen=True):
    seq: int
    at: float
    author: Author
    task: str | None
    kind: str
    text: str
    data: dict[str, Any]
    hash: str


class StoredAnswer(Struct, frozen=True):
    id: int
    request: str
    answer: dict[str, Any]
