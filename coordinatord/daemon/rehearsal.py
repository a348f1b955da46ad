"""Runs the set-up, the generators and the gates on the target, in a checkout like the queue's."""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import anyio

from agents_shim.protocol import USAGE, Error
from agents_shim.text import some
from coordinatord.config import Config, Gate, Generated, Target
from coordinatord.config.in_force import Settings
from coordinatord.git.clean_room import CleanRoom, parse_refs
from coordinatord.git.commands import Git, terminated
from coordinatord.landing.gates.command import run_gate
from coordinatord.landing.verdicts import EarlyStop
from coordinatord.system.children import Environment
from coordinatord.system.failures import as_error
from coordinatord.system.layout import CONFIG_NAME, Layout
from coordinatord.system.processes import Finished
from coordinatord.system.waiting import Signal, unstoppable
from coordinatord.toolchains import advice
from coordinatord.toolchains.base import Project
from coordinatord.views.terminal import counted
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.setup import CHECKOUT, SetUpFailed
from coordinatord.worktrees.workspace import FOR_REHEARSING, Workspace

Announce = Callable[[str], None]


class StepResult(NamedTuple):
    """How one command of a rehearsal ended."""

    passed: bool
    text: str
    """What it did, as in "passed in 3 s"."""
    next: str | None = None
    output: str = ""
    timed_out: bool = False
    lacks_dependency: bool = False


class RehearsalProgress:
    """Owns the step that the daemon's one rehearsal is at, which is empty between rehearsals."""

    def __init__(self) -> None:
        self.lock, self.changed, self.step = anyio.Lock(), Signal(), ""

    def announce(self, step: str) -> None:
        self.step = step
        self.changed.notify()


class Rehearsal:
    """Owns one workspace with the target in it. Each step sees what the earlier ones built."""

    def __init__(self, home: WorktreeHome, announce: Announce) -> None:
        self._home, self._announce = home, announce
        self._workspace, self._tip = Workspace(home, FOR_REHEARSING), home.room.tip.commit
        self._regenerated: set[str] = set()

    async def close(self) -> None:
        await unstoppable(self._workspace.remove())

    async def check_out(self) -> Project:
        """Return the target's files, before any command has run."""
        self._announce("Checking out the target")
        await self._workspace.prepare(self._tip, with_command=False)
        return self._workspace.project

    def drop_overrides(self) -> None:
        """Let the remaining steps have this process's own values of the variables."""
        workspace = self._workspace
        names = workspace.environment.keys() - workspace.overrides.keys()
        workspace.environment = {name: workspace.environment[name] for name in names}

    async def set_up(self, overrides: Environment | None = None) -> StepResult:
        """Start over, from an empty folder. `overrides` apply to this step and the later ones."""
        command, began = self._home.settings.config.worktree.setup, anyio.current_time()
        self._announce(f"Running the set-up: {command}" if command else "Preparing a checkout")
        self._workspace.forget()
        self._regenerated, self._workspace.overrides = set(), overrides or {}
        try:
            await self._workspace.prepare(self._tip)
        except SetUpFailed as failure:
            if failure.stage == CHECKOUT:
                text = f"could not check out the target: it {failure.ending}"
                return StepResult(False, text, "Repair what git reports.", failure.output)
            return _failure(failure.ending, failure.output, "`setup` under [worktree]")
        return StepResult(True, f"passed in {anyio.current_time() - began:.0f} s")

    async def generate(self, generated: Generated) -> StepResult:
        self._announce(f"Running the generator of {some(generated.paths, 2)}: {generated.run}")
        done = await self._workspace.run(generated.run, generated.timeout)
        if done.ok:
            self._regenerated.update(self._workspace.project.matching(*generated.paths))
        await self._undo_changes()
        return _result(done, "`run` under [[generated]]")

    async def writes(self, generated: Generated, least_kept: float) -> bool:
        """Say whether the generator recreates its files, with this share of their lines."""
        project = self._workspace.project
        before = {name: project.content(name) for name in project.matching(*generated.paths)}
        for name in before:
            (project.folder / name).unlink()
        result = await self.generate(generated)
        is_confirmed = result.passed and all(
            (project.folder / name).is_file()
            and _share_kept(content, project.content(name)) >= least_kept
            for name, content in before.items()
        )
        if not is_confirmed:
            self._regenerated -= before.keys()
            await self._undo_changes()
        return is_confirmed and bool(before)

    async def gate(self, gate: Gate, stop_at_failure: bool = False) -> StepResult:
        self._announce(f"Running the gate {gate.name}: {gate.run}")
        limits = EarlyStop(stop_at_failure)
        outcome = await run_gate(self._workspace, gate, Path(os.devnull), limits, None)
        result, altered = _result(outcome.finished, "the gate's `run`"), await self._undo_changes()
        if outcome.was_stopped_at_failure:
            result = result._replace(timed_out=False, output="")
        if result.passed and altered:
            return StepResult(
                False,
                f"changed {some(altered)}, so it did not test the tree that would land",
                "Have it only check, or commit what it changes, or list that under [[generated]].",
            )
        if outcome.tests.failed and not (result.passed or result.timed_out):
            failed = some(sorted(outcome.tests.failed), 3)
            step = "Repair or skip those tests on the target. Until then nothing else can land."
            return result._replace(
                text=f"failed in {failed}", next=advice.for_output(result.output) or step
            )
        if result.passed and (count := len(outcome.tests.passed)):
            return result._replace(text=f"{result.text}, with {counted(count, 'test')}")
        return result

    async def _undo_changes(self) -> list[str]:
        """Restore the tracked files that a command changed, other than generated ones."""
        altered = [n for n in await self._workspace.altered_files() if n not in self._regenerated]
        if altered:
            restore = ("checkout-index", "--force", "-z", "--stdin")
            await self._workspace.git.run(*restore, stdin=terminated(altered), check=False)
        return altered


def _share_kept(old: bytes, new: bytes) -> float:
    lines = set(old.splitlines())
    return len(lines.intersection(new.splitlines())) / len(lines) if lines else 1


def _result(done: Finished, setting: str) -> StepResult:
    if done.ok:
        return StepResult(True, f"passed in {done.seconds:.0f} s", output=done.tail)
    return _failure(done.ending, done.tail, setting)


def _failure(ending: str, output: str, setting: str) -> StepResult:
    if ending.startswith("timed out"):
        step = f"Raise its `timeout` in {CONFIG_NAME}, or see that it waits for no input."
        return StepResult(False, ending, step, output, timed_out=True)
    step = (
        f"Correct {setting} in {CONFIG_NAME}, or repair the target. If it needs an ignored file "
        "such as .env, list that as `copy` under [worktree]."
    )
    is_missing = advice.lacks_dependency(output)
    return StepResult(False, ending, advice.for_output(output) or step, output, False, is_missing)


@asynccontextmanager
async def scratch_home(layout: Layout, config: Config) -> AsyncIterator[WorktreeHome]:
    """Make a clean room for a rehearsal without a daemon. It shares nothing with a daemon's."""
    tip, scratch = await _known_tip(Git(layout.checkout), config.target), copy.copy(layout)
    folder = layout.choose_worktrees().with_name(f"rehearsal-{os.urandom(4).hex()}")
    # Inside the git folder, the objects are on the same disk and can be linked.
    with tempfile.TemporaryDirectory(prefix="coordinatord-", dir=layout.common) as state:
        scratch.state, scratch.clean_room = Path(state), Path(state, "repository.git")
        scratch.config = scratch.config_copy = Path(state, CONFIG_NAME)
        scratch.config.write_text("gate = []")
        settings, room = Settings(scratch, saves=False), CleanRoom(scratch)
        settings.config = config
        await room.settings.refresh(is_trusted=lambda _: True)
        await room.open()
        room.tip.move_to(tip)
        tags = await Git(layout.checkout).run("show-ref", "--tags", check=False)
        room.set_tags(parse_refs(tags.text))
        try:
            async with anyio.create_task_group() as deletions:
                home = WorktreeHome(folder, scratch, settings, room, deletions.start_soon)
                await home.submodules.note_declined()
                yield home
        except (Error, OSError, ExceptionGroup) as failures:
            raise as_error(failures) from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)


async def _known_tip(git: Git, target: Target) -> str:
    for ref in (f"refs/remotes/{target}", target.ref):
        if tip := await git.resolve(ref):
            return tip
    raise Error("no_target", f"{target} is not in this clone.", "git fetch", USAGE)
