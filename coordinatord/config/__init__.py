"""coordinator.toml: its tables and keys."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from coordinatord.config.agents import BUILT_IN, Profile, ReviewSettings, Roles
from coordinatord.config.base import Paths, Seconds, Section, Text
from coordinatord.config.target import Target as Target
from coordinatord.system.patterns import matcher, relative

MAX_SLOTS = 16
_SeriesName = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9]*\Z")]


class Gate(Section, frozen=True):
    name: Text
    run: Text
    timeout: Seconds = 1800
    paths: Paths = ()
    junit: Paths = ()
    rerun: Text | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rerun and not self.junit:
            raise ValueError("`rerun` needs `junit`, which names the tests to run again")


class QueueSettings(Section, frozen=True):
    slots: Annotated[int, Meta(ge=1, le=MAX_SLOTS)] = 1
    strategy: Literal["squash", "merge"] = "squash"
    protected: Paths = ()
    resolve: bool = True


class CounterSettings(Section, frozen=True):
    file: Text


class SeriesSettings(Section, frozen=True):
    paths: Annotated[Paths, Meta(min_length=1)]
    format: Annotated[str, Meta(pattern=r"^([A-Za-z][\w-]*)?\{n(:0\d)?\}[_-]*\Z")] | None = None
    field: Text | None = None


class Generated(Section, frozen=True):
    paths: Annotated[Paths, Meta(min_length=1)]
    run: Text
    timeout: Seconds = 600


class WorktreeSettings(Section, frozen=True):
    setup: Text | None = None
    teardown: Text | None = None
    timeout: Annotated[float, Meta(gt=0, le=1500)] = 900
    lockfiles: Paths | None = None
    copy: Paths = ()
    keep: Paths = ()
    pool: Annotated[int, Meta(ge=0, le=32)] = 2
    first_port: Annotated[int, Meta(ge=1024, le=60000)] = 20000
    ports: Annotated[int, Meta(ge=1, le=100)] = 10

    def __post_init__(self) -> None:
        matcher((*self.keep, *(self.lockfiles or ())))
        for pattern in (*self.copy, *self.keep, *(self.lockfiles or ())):
            if ".." in Path(pattern).parts or not relative(pattern):
                raise ValueError(f"{pattern!r} is not a path inside the repository")


class Notify(Section, frozen=True):
    run: Text


class Config(Section, frozen=True):
    gate: tuple[Gate, ...] | None = None
    target: Target = Target()
    queue: QueueSettings = QueueSettings()
    counter: CounterSettings | None = None
    series: dict[_SeriesName, SeriesSettings] = field(default_factory=dict)
    generated: tuple[Generated, ...] = ()
    worktree: WorktreeSettings = WorktreeSettings()
    notify: Notify | None = None
    agents: dict[Text, Profile] = field(default_factory=dict)
    roles: Roles = Roles()
    review: ReviewSettings = ReviewSettings()

    def __post_init__(self) -> None:
        if self.gate is None:
            raise ValueError(
                "there is no [[gate]]; to land untested work, put `gate = []` on the first line"
            )
        if len({gate.name for gate in self.gate}) < len(self.gate):
            raise ValueError("two gates have the same name")
        for role, name in self.cast:
            if name not in self.agents and name not in BUILT_IN:
                known = ", ".join(self.agents | BUILT_IN)
                raise ValueError(f"the {role} {name!r} is not one of the agents: {known}")

    @property
    def cast(self) -> list[tuple[str, str]]:
        """Every role that is filled, with the name of the agent that fills it."""
        named = [
            ("writer", self.roles.writer),
            *(("reviewer", name) for name in self.roles.reviewers),
            ("fallback reviewer", self.review.fallback),
            *(("advisor", name) for name in self.roles.advisors),
        ]
        return [(role, name) for role, name in named if name]

    def agent(self, name: str) -> Profile:
        return self.agents.get(name) or BUILT_IN[name]

    @property
    def gates(self) -> tuple[Gate, ...]:
        return self.gate or ()

    @property
    def counter_file(self) -> str | None:
        return relative(self.counter.file) if self.counter else None
