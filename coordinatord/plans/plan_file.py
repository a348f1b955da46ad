"""A plan file: its shape, its checks, and the order of its tasks."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from agents_shim.protocol import USAGE, Error
from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.config.agents import Dollars
from coordinatord.config.base import Paths, Seconds, Section, Text, parse
from coordinatord.plans.overlap import named_files, overlap
from coordinatord.tasks.names import tidy_name

MAX_TASKS = 500
MAX_SPEC_CHARACTERS = 60_000
WORTH_SPLITTING = 3
_Count = Annotated[int, Meta(ge=1, le=10**9)]


class Limits(Section, frozen=True):
    attempts: _Count | None = None
    turns: _Count | None = None
    seconds: Seconds | None = None
    dollars: Dollars | None = None


class PlannedTask(Section, frozen=True):
    """One [[task]]."""

    name: str
    spec: str = ""
    done_when: str = ""
    ticket: Text | None = None
    after: tuple[str, ...] = ()
    paths: Paths = ()
    only_adds: bool | None = None
    """Whether it only adds new files where `paths` has a wildcard or a folder."""
    limits: Limits = Limits()

    def competes_with(self, other: PlannedTask) -> bool:
        """Say whether the two may change one file. New files are taken to get different names."""
        if self.only_adds and other.only_adds:
            return overlap(named_files(self.paths), named_files(other.paths))
        return overlap(self.paths, other.paths)

    @property
    def full_spec(self) -> str:
        if not self.done_when:  # A task that is being repaired keeps the spec that it has.
            return self.spec
        return f"{self.spec.strip()}\n\nDone when: {self.done_when.strip()}"


class Plan(Section, frozen=True):
    """A plan file: its tasks, the default limits for each task, and the limits for the run."""

    task: Annotated[tuple[PlannedTask, ...], Meta(min_length=1, max_length=MAX_TASKS)]
    limits: Limits = Limits()
    run: Limits = Limits()


def load(path: Path, config: Config) -> Plan:
    try:
        plan = parse(path, Plan)
    except Error as error:
        raise Error("bad_plan", error.message, error.next, USAGE) from None
    try:
        steps = tuple(map(_normalise_names, plan.task))
        problems = list(_problems(steps, config))
    except Error as error:
        problems = [error.message.removesuffix(".")]
    if problems:
        message = f"{path.name}: {'; '.join(problems[:10])}."
        raise Error("bad_plan", message, f"Correct {path}.", USAGE)
    return msgspec.structs.replace(plan, task=tuple(_infer_only_adds(s, config) for s in steps))


def _infer_only_adds(step: PlannedTask, config: Config) -> PlannedTask:
    """A task with a ticket adds an article, if its wildcards reach into that series."""
    if step.only_adds is not None or not step.ticket:
        return step
    articles, named = config.series[step.ticket].paths, named_files(step.paths)
    open_ended = [path for path in step.paths if path not in named and path[0] != "!"]
    adds = all(overlap((pattern,), articles) for pattern in open_ended)
    return msgspec.structs.replace(step, only_adds=adds)


def _normalise_names(step: PlannedTask) -> PlannedTask:
    after = tuple(dict.fromkeys(map(tidy_name, step.after)))
    return msgspec.structs.replace(step, name=tidy_name(step.name), after=after)


def _problems(steps: Sequence[PlannedTask], config: Config) -> Iterator[str]:
    names = Counter(step.name for step in steps)
    yield from (f"two tasks are named {name}" for name, count in names.items() if count > 1)
    for step in steps:
        for key in ("spec", "done_when"):
            if not getattr(step, key).strip():
                yield f"{step.name} has no `{key}`"
        if len(step.full_spec) > MAX_SPEC_CHARACTERS:
            yield f"the spec of {step.name} is over {MAX_SPEC_CHARACTERS} characters"
        if step.ticket and step.ticket not in config.series:
            known = some(config.series, 10) or "there are none"
            yield f"{step.name} wants a ticket from {step.ticket}, which is not a series ({known})"
        for name in step.after:
            if name not in names:
                yield f"{step.name} comes after {name}, which is not in the plan"
    try:
        graphlib.TopologicalSorter({step.name: step.after for step in steps}).prepare()
    except graphlib.CycleError as cycle:
        yield f"`after` is circular: {' → '.join(cycle.args[1])}"


def waves(plan: Plan) -> list[list[PlannedTask]]:
    """Group the tasks as they could run, given enough jobs and equal durations."""
    found: list[list[PlannedTask]] = []
    done: set[str] = set()
    while len(done) < len(plan.task):
        wave: list[PlannedTask] = []
        for step in plan.task:
            ready = step.name not in done and done.issuperset(step.after)
            if ready and not any(step.competes_with(other) for other in wave):
                wave.append(step)
        found.append(wave)
        done.update(step.name for step in wave)
    return found


def advice(plan: Plan) -> Iterator[str]:
    """Yield a warning wherever the plan gains little from running tasks in parallel."""
    order = waves(plan)
    earlier: dict[str, set[str]] = {}
    for step in (step for wave in order for step in wave):
        earlier[step.name] = set(step.after).union(*(earlier[name] for name in step.after))
    overlapping: dict[str, list[str]] = {}
    for first, second in combinations(plan.task, 2):
        ordered = first.name in earlier[second.name] or second.name in earlier[first.name]
        if not ordered and first.competes_with(second):
            overlapping.setdefault(first.name, []).append(second.name)
    for name, others in overlapping.items():
        yield (
            f"The paths of {name} overlap those of {some(others)}, so they will not run at the "
            "same time. Narrow the paths, make them one task, or set only_adds = true if they "
            "only add files."
        )
    if (widest := max(map(len, order))) < WORTH_SPLITTING:
        yield (
            f"Fewer than three tasks are independent: at most {widest} can run at once. One "
            "agent with the whole job may do as well."
        )
