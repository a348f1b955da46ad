"""The `run` command, which checks a plan and runs its tasks with the configured writer."""

from __future__ import annotations

import hashlib
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agents_shim.console import command
from agents_shim.place import Place, locate
from agents_shim.protocol import USAGE, Error, Json
from coordinatord.plans import display as view
from coordinatord.system.layout import Layout
from coordinatord.views.terminal import counted

if TYPE_CHECKING:
    from coordinatord.config import Config
    from coordinatord.plans.plan_file import Plan

_NO_WRITER = 'To run it, name a writer: writer = "claude" under [roles] in coordinator.toml.'


@command(
    "coordinatord run plan.toml --jobs 4\ncoordinatord run plan.toml --dry-run", render=view.render
)
@click.argument("path", metavar="PLAN", type=click.Path(path_type=Path))
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="How many writers may run at the same time.",
)
@click.option("--dry-run", is_flag=True, help="Check the plan, and show its order and advice.")
def run(path: Path, jobs: int, dry_run: bool) -> Json:
    """Run a plan's tasks until they land, or resume it."""
    import anyio

    from coordinatord.cli.daemon import ensure_running
    from coordinatord.config import in_force
    from coordinatord.plans import plan_file
    from coordinatord.system.failures import as_error

    layout = Layout(locate())
    settings = in_force.load(layout)
    plan = plan_file.load(path, settings)
    if dry_run:
        advice = list(plan_file.advice(plan))
        if not settings.roles.writer:
            advice.append(_NO_WRITER)
        return {
            "message": f"{path.name} is valid: {counted(len(plan.task), 'task')}, in this order.",
            "order": [[step.name for step in wave] for wave in plan_file.waves(plan)],
            "advice": advice,
        }
    _require_writer(settings, layout)
    ensure_running(Place(str(layout.checkout)))
    with _plan_lock(path.resolve(), layout):
        try:
            answer = anyio.run(_run_plan, path.resolve(), plan, settings, layout, jobs)
        except* (Error, OSError) as failure:
            raise as_error(failure) from None
    resume_command = f"coordinatord run {shlex.quote(str(path))}"
    return answer | {"next": resume_command if answer["exit"] else None}


def _require_writer(settings: Config, layout: Layout) -> None:
    if not (name := settings.roles.writer):
        advice = f'Add writer = "claude" (or another agent) under [roles] in {layout.config}.'
        raise Error("no_writer", "No agent has the writer's role.", advice, USAGE)
    if (profile := settings.agent(name)).command:
        return
    if not shutil.which(profile.client):
        advice = "Install it, or name another writer under [roles]."
        raise Error("no_command", f"{profile.client} is not on PATH.", advice, USAGE)
    if not profile.is_priced:
        warning = f"{profile.client} reports no cost: limits in dollars need its agent's `price`."
        click.echo(warning, err=True)


@contextmanager
def _plan_lock(path: Path, layout: Layout) -> Iterator[None]:
    """Hold a lock on this plan file, so that two runs of it cannot overlap."""
    import filelock

    from coordinatord.system import children

    name = f"plan-{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    try:
        lock = filelock.FileLock(layout.state / f"{name}.lock", mode=0o600).acquire(timeout=0)
    except filelock.Timeout:
        text = f"{path.name} is already being run."
        raise Error("already_running", text, "coordinatord status") from None
    with lock:
        # If an earlier run was killed, wait for its writers to exit.
        children.take_over(layout.state / name)
        yield


async def _run_plan(path: Path, plan: Plan, settings: Config, layout: Layout, jobs: int) -> Json:
    from coordinatord.cli.claude_settings import hook_settings, mcp_config
    from coordinatord.cli.daemon import ensure_running
    from coordinatord.git import commands
    from coordinatord.plans.budget import WHOLE_RUN, Budget
    from coordinatord.plans.connection import DaemonConnection
    from coordinatord.plans.run_state import RunState, TaskProgress
    from coordinatord.plans.scheduler import Scheduler

    def restart_daemon() -> None:
        click.echo("The daemon has crashed; starting it again.", err=True)
        ensure_running(home)

    commands.forget_callers_repository()
    home = Place(str(layout.checkout))
    rows = {step.name: TaskProgress(step.name) for step in plan.task}
    with view.progress(rows) as on_change:
        state = RunState(
            plan=str(path),
            config=settings,
            layout=layout,
            connection=DaemonConnection(home, restart_daemon),
            jobs=jobs,
            budget=Budget("run", WHOLE_RUN, plan.run),
            rows=rows,
            on_change=on_change,
            hooks=hook_settings(layout.state),
            servers=mcp_config(),
        )
        return await Scheduler(plan, state).run()
