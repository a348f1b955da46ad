"""The settings that `init` arrives at, as a coordinator.toml and in words."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from agents_shim.text import printable, some
from coordinatord.config import Gate, Generated, SeriesSettings, Target
from coordinatord.daemon.rehearsal import StepResult
from coordinatord.toolchains.proposal import TESTS
from coordinatord.toolchains.proposal.checks import LeftOut

MAX_LEFT_OUT_SHOWN = 8
_COMMAND_CHARACTERS = 70


@dataclass
class FirstSettings:
    target: Target
    setup: str | None = None
    gates: list[Gate] = field(default_factory=list)
    generated: list[Generated] = field(default_factory=list)
    protected: Sequence[str] = ()
    counter: str | None = None
    series: Mapping[str, SeriesSettings] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    unproven: list[str] = field(default_factory=list)
    """The names of the gates that the rehearsal had no time to run to their end."""
    notes: list[str] = field(default_factory=list)
    failures: dict[str, StepResult] = field(default_factory=dict)
    """The steps that stay in the settings although they failed, by name."""

    @property
    def main_gate(self) -> str | None:
        gates = sorted(self.gates, key=lambda gate: gate.name != TESTS)
        return gates[0].run if gates else None

    def as_toml(self) -> str:
        return "\n\n".join(self._sections()) + "\n"

    def _sections(self) -> Iterator[str]:
        target = self.target
        yield "# The rules of coordinatord for this repository. It reloads them when you save."
        if not self.gates:
            yield "gate = []  # Work lands untested. Replace this line with a [[gate]] table."
        route = "" if target.route == "push" else f'\nroute = "{target.route}"'
        method = f'\nmerge_method = "{target.merge_method}"' if target.merge_method else ""
        yield (
            f'[target]\nremote = {_toml(target.remote)}  # "" lands on the local branch\n'
            f"branch = {_toml(target.branch)}{route}{method}"
        )
        for gate in self.gates:
            comment = "  # Must pass on the tree that lands." if gate is self.gates[0] else ""
            yield f"[[gate]]{comment}\nname = {_toml(gate.name)}\nrun = {_toml(gate.run)}"
        if self.protected:
            comment = "# Changes to these wait for your approval."
            yield f"[queue]\nprotected = {_toml(self.protected)}  {comment}"
        if self.setup:
            yield f"[worktree]\nsetup = {_toml(self.setup)}  # Runs in each new worktree."
        for generated in self.generated:
            yield (
                "[[generated]]  # The queue writes these, and drops an agent's version.\n"
                f"paths = {_toml(generated.paths)}\nrun = {_toml(generated.run)}"
            )
        if self.counter:
            yield f"[counter]\nfile = {_toml(self.counter)}"
        for name, each in self.series.items():
            form = f"\nformat = {_toml(each.format)}" if each.format else ""
            yield (
                f"[series.{name}]  # Agents write {name}-PENDING, or reserve a number.\n"
                f"paths = {_toml(each.paths)}{form}"
            )
        if self.left_out:
            comments = (f"#   {printable(describe(each))}" for each in self.left_out)
            yield "\n".join(["# Left out:", *comments])

    def summary(self) -> Iterator[str]:
        target = self.target
        if target.route == "pull-request":
            way = f"{target} is protected, so work lands through a pull request"
        else:
            way = f"Work is {'pushed to' if target.remote else 'landed on your local'} {target}"
        if len(self.gates) > 1:
            yield f"{way} once these gates pass on it:"
            yield from (
                f"  {gate.name}: {_short(_without_preamble(gate.run))}" for gate in self.gates
            )
        else:
            yield way + (f" once `{self.main_gate}` passes on it." if self.gates else " untested.")
        if self.setup:
            yield f"Each new worktree first runs `{self.setup}`."
        protected = " or ".join(["coordinator.toml", *self.protected])
        yield f"A change to {protected} waits for your approval."
        for each in self.generated:
            yield f"The queue regenerates {some(each.paths)} with `{each.run}`."
        for name, series in self.series.items():
            yield f"Series {name} numbers the files in {', '.join(series.paths)}."
        if self.counter:
            yield f"The queue keeps {self.counter} up to date."
        if self.left_out:
            yield "Left out:"
            yield from (f"  {describe(each)}" for each in self.left_out[:MAX_LEFT_OUT_SHOWN])
        if (more := len(self.left_out) - MAX_LEFT_OUT_SHOWN) > 0:
            yield f"  {more} more are listed at the end of coordinator.toml."
        if self.unproven:
            names = ", ".join(self.unproven)
            yield f"Kept, but not yet seen to pass: {names}. `coordinatord doctor` runs them."
        yield from self.notes
        for name, failure in self.failures.items():
            yield f"On {target}, the {name} {failure.text}."


def describe(left_out: LeftOut) -> str:
    origin = f" ({left_out.origin})" if left_out.origin else ""
    return f"`{_short(left_out.command)}`{origin}: {left_out.reason}."


def _without_preamble(command: str) -> str:
    return re.sub(r"^((\.|export) .*?( && |\n))+", "", command)


def _short(command: str) -> str:
    line = " ".join(command.split())
    return line if len(line) <= _COMMAND_CHARACTERS else f"{line[: _COMMAND_CHARACTERS - 1]}…"


def _toml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
