"""What the tasks of one run share, and what is known of each."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from agents_shim.protocol import Json
from coordinatord.config import Config
from coordinatord.plans.budget import Budget
from coordinatord.plans.connection import DaemonConnection
from coordinatord.system.layout import Layout


@dataclass
class TaskProgress:
    """One task, for the progress display and the summary."""

    name: str
    outcome: str | None = None
    stage: str = "waiting"
    reason: str | None = None
    message: str = ""
    ticket: str | None = None
    commit: str | None = None
    review: str | None = None
    path: str | None = None
    log: str | None = None
    attempts: int = 0
    seconds: float = 0.0
    cost: float | None = None


@dataclass
class RunState:
    plan: str
    """The plan file's full path."""
    config: Config
    layout: Layout
    connection: DaemonConnection
    jobs: int
    budget: Budget
    rows: dict[str, TaskProgress]
    on_change: Callable[[TaskProgress], None]
    hooks: Json
    servers: Json
    began: float = field(default_factory=time.time)
    promised: dict[str, dict[str, float]] = field(default_factory=dict)
    """What each running call may still spend."""

    def __post_init__(self) -> None:
        self.slots = anyio.CapacityLimiter(self.jobs)

    def share(self, what: str) -> float:
        """Clients report late, so calls that run together must not be promised the same dollar."""
        if math.isinf(left := self.budget.left(what)):
            return left
        unfinished = sum(not row.outcome for row in self.rows.values())
        takers = max(1, min(self.jobs, unfinished) - len(self.promised))
        return (left - sum(each[what] for each in self.promised.values())) / takers
