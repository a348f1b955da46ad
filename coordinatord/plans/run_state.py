"""The state that the tasks of one run share, and each task's progress."""

from __future__ import annotations

import math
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
    lost_races: int = 0
    """How often it conflicted with work that landed during an attempt. Those are not counted."""
    question: str | None = None
    seconds: float = 0.0
    cost: float | None = None


@dataclass
class RunState:
    """Owns what the tasks of one run share: the budget, the writer slots and the progress rows."""

    plan: str
    """The plan file's full path, or the word "repair"."""
    config: Config
    layout: Layout
    connection: DaemonConnection
    jobs: int
    budget: Budget
    rows: dict[str, TaskProgress]
    on_change: Callable[[TaskProgress], None]
    hooks: Json
    servers: Json
    reserved: dict[str, dict[str, float]] = field(default_factory=dict)
    """The dollars and turns reserved for each running call, by task name."""

    def __post_init__(self) -> None:
        self.slots = anyio.CapacityLimiter(self.jobs)

    def share(self, resource: str) -> float:
        """Return how much of the run's remaining budget one new call may use.

        Clients report their spending late, so what running calls have reserved is subtracted first.
        """
        if math.isinf(left := self.budget.left(resource)):
            return left
        unfinished = sum(not row.outcome for row in self.rows.values())
        calls_to_start = max(1, min(self.jobs, unfinished) - len(self.reserved))
        return (left - sum(each[resource] for each in self.reserved.values())) / calls_to_start
