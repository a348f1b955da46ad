"""Which steps a change calls for, and what all steps on the target have in common."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from coordinatord.config import Config, Gate
from coordinatord.git.commands import GITLINK, Change, Git
from coordinatord.landing.verdicts import Step, StepKind, Verdict
from coordinatord.store.records import Task
from coordinatord.system.patterns import matcher
from coordinatord.worktrees import setup
from coordinatord.worktrees.setup import SetUpFailed
from coordinatord.worktrees.workspace import Workspace

CHECKOUT, SET_UP = Step(StepKind.SET_UP, setup.CHECKOUT), Step(StepKind.SET_UP, setup.SETUP)


class Subject(NamedTuple):
    """What gates are run on."""

    commit: str
    tree: str
    fingerprint: str
    due: frozenset[Step] = frozenset()
    tasks: Sequence[Task] = ()
    changed: frozenset[str] = frozenset()
    may_silence: frozenset[str] = frozenset()
    """The tests that the operator has allowed it to silence."""
    is_private: bool = False
    """It holds something that must not leave this machine before the operator has seen it."""


async def target_subject(git: Git, tip: str) -> Subject:
    return Subject(tip, await git.text("rev-parse", f"{tip}^{{tree}}"), tip)


def step_of(gate: Gate) -> Step:
    return Step(StepKind.GATE, gate.name)


def steps_due(config: Config, changes: Mapping[str, Change]) -> frozenset[Step]:
    due = {
        step_of(gate)
        for gate in config.all_gates
        if not gate.paths or any(map(matcher(gate.paths), changes))
    }
    # Checking a submodule out is what proves that its remote has the commit.
    if ".gitmodules" in changes or any(c.new and c.new.mode == GITLINK for c in changes.values()):
        due.add(CHECKOUT)
    if config.worktree.setup:
        due.add(SET_UP)
    return frozenset(due)


def failure_verdict(failure: SetUpFailed) -> Verdict:
    return Verdict(
        Step(StepKind.SET_UP, failure.stage), ending=failure.ending, output=failure.output
    )


async def confirm_from_nothing(
    workspace: Workspace, check: Callable[[], Awaitable[Verdict]], was_red: bool
) -> tuple[Verdict, bool]:
    """Check the target so that only a workspace that was made from nothing can call it red.

    Also return whether the old workspace was at fault.
    """
    if was_red:
        workspace.forget()
    was_unused = workspace.is_unused or was_red
    verdict = await check()
    if not verdict.failed or was_unused:
        return verdict, False
    workspace.forget()
    verdict = await check()
    return verdict, not verdict.failed
