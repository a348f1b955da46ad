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
CI_SLOTS, MAX_CI_SLOTS = 4, 64
_SeriesName = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9]*\Z")]


class Gate(Section, frozen=True):
    name: Text
    run: Text = ""
    timeout: Seconds = 1800
    paths: Paths = ()
    junit: Paths = ()
    rerun: Text | None = None
    ci: bool = False
    slots: Annotated[int, Meta(ge=1, le=MAX_CI_SLOTS)] | None = None
    require: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.run) == self.ci:
            raise ValueError("a gate needs either a command in `run`, or `ci = true`")
        for key in ("junit", "rerun") if self.ci else ("slots", "require"):
            if getattr(self, key):
                kind = "`run`" if self.ci else "`ci = true`"
                raise ValueError(f"`{key}` is only for a gate with {kind}")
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
        self._check_forge_settings()
        for role, name in self.cast:
            if name not in self.agents and name not in BUILT_IN:
                known = ", ".join(self.agents | BUILT_IN)
                raise ValueError(f"the {role} {name!r} is not one of the agents: {known}")

    def _check_forge_settings(self) -> None:
        target, ci_gate = self.target, self.ci_gate
        if any(gate.ci for gate in self.all_gates[:-1]):
            raise ValueError("only the last gate can have `ci = true`")
        if ci_gate and not target.remote:
            raise ValueError("a gate with `ci = true` needs a remote")
        if target.forge.checks and not self.uses_forge_checks:
            raise ValueError('`checks` needs a gate with `ci = true`, or route = "pull-request"')
        if target.forge.checks and ci_gate and ci_gate.require:
            raise ValueError(
                "`require` has no effect, since the `checks` command gives the verdict"
            )
        is_rebased = target.route == "pull-request" and target.merge_method == "rebase"
        if is_rebased and self.queue.strategy == "merge":
            raise ValueError(
                'strategy = "merge" makes merge commits, which merge_method = "rebase" cannot land'
            )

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
    def all_gates(self) -> tuple[Gate, ...]:
        return self.gate or ()

    @property
    def gates(self) -> tuple[Gate, ...]:
        """The gates that run on this machine."""
        return tuple(gate for gate in self.all_gates if not gate.ci)

    @property
    def ci_gate(self) -> Gate | None:
        return next((gate for gate in self.all_gates if gate.ci), None)

    @property
    def uses_forge_checks(self) -> bool:
        return bool(self.ci_gate) or self.target.route == "pull-request"

    @property
    def runs_at_once(self) -> int:
        """How many candidates are gated side by side, here or in CI."""
        return (self.ci_gate.slots or CI_SLOTS) if self.ci_gate else self.queue.slots

    @property
    def counter_file(self) -> str | None:
        return relative(self.counter.file) if self.counter else None
