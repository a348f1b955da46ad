"""The `run` and `repair` commands, which give tasks to the configured writer."""

from __future__ import annotations

import hashlib
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from agents_shim.console import command
from agents_shim.place import Place, locate
from agents_shim.protocol import REFUSED, USAGE, Error, Json
from coordinatord.plans import display as view
from coordinatord.system.layout import Layout
from coordinatord.views.terminal import counted

if TYPE_CHECKING:
    from coordinatord.config import Config
    from coordinatord.plans.plan_file import Limits
    from coordinatord.plans.run_state import RunState
    from coordinatord.plans.scheduler import Scheduler

_NO_WRITER = 'To run it, name a writer: writer = "claude" under [roles] in coordinator.toml.'
jobs_option = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="How many writers may run at the same time.",
)


@command(
    "coordinatord run plan.toml --jobs 4\ncoordinatord run plan.toml --dry-run", render=view.render
)
@click.argument("path", metavar="PLAN", type=click.Path(path_type=Path))
@jobs_option
@click.option("--dry-run", is_flag=True, help="Check the plan, and show its order and advice.")
def run(path: Path, jobs: int, dry_run: bool) -> Json:
    """Run a plan's tasks until they land, or resume it."""
    from coordinatord.config import in_force
    from coordinatord.plans import plan_file
    from coordinatord.plans.scheduler import Scheduler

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
    job = _Job(
        path.resolve(),
        [step.name for step in plan.task],
        plan.run,
        jobs,
        lambda state: Scheduler(plan, state),
    )
    answer = _carry_out(job, settings, layout)
    resume_command = f"coordinatord run {shlex.quote(str(path))}"
    return answer | {"next": resume_command if answer["exit"] else None}


@command("coordinatord repair\ncoordinatord repair --watch", render=view.render_repair)
@click.argument("names", metavar="[TASK]...", nargs=-1)
@click.option("--watch", is_flag=True, help="Also repair later rejections, for up to 12 hours.")
@click.option(
    "--dollars", type=click.FloatRange(0, min_open=True), help="The most to spend in all."
)
@jobs_option
def repair(names: tuple[str, ...], watch: bool, dollars: float | None, jobs: int) -> Json:
    """Give rejected tasks whose agents have gone to the writer."""
    from coordinatord.config import in_force
    from coordinatord.plans.plan_file import Limits
    from coordinatord.plans.repair import RepairScheduler

    layout = Layout(locate())
    job = _Job(
        Path("repair"),
        [],
        Limits(dollars=dollars),
        jobs,
        lambda state: RepairScheduler(state, names, watch),
    )
    answer = _carry_out(job, in_force.load(layout), layout)
    resume_command = shlex.join(["coordinatord", "repair", *names])
    if names and answer["left_alone"] and not (watch or answer["exit"]):
        return answer | {"exit": REFUSED, "next": None}
    return answer | {"next": resume_command if answer["exit"] else None}


class _Job(NamedTuple):
    """What a plan and a repair differ in."""

    path: Path
    names: list[str]
    limits: Limits
    writers: int
    scheduler: Callable[[RunState], Scheduler]


def _carry_out(job: _Job, settings: Config, layout: Layout) -> Json:
    import anyio

    from coordinatord.cli.daemon import ensure_running
    from coordinatord.system.failures import as_error

    _require_writer(settings, layout)
    ensure_running(Place(str(layout.checkout)))
    with _plan_lock(job.path, layout):
        try:
            return anyio.run(_schedule, job, settings, layout)
        except (Error, OSError, ExceptionGroup) as failure:
            raise as_error(failure) from None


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
    """Hold a lock on this plan file, or on repairing, so that two runs of it cannot overlap."""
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


async def _schedule(job: _Job, settings: Config, layout: Layout) -> Json:
    from coordinatord.cli.claude_settings import hook_settings, mcp_config
    from coordinatord.cli.daemon import ensure_running
    from coordinatord.git import commands
    from coordinatord.plans.budget import WHOLE_RUN, Budget
    from coordinatord.plans.connection import DaemonConnection
    from coordinatord.plans.run_state import RunState, TaskProgress

    def restart_daemon() -> None:
        click.echo("The daemon has crashed; starting it again.", err=True)
        ensure_running(home)

    commands.forget_callers_repository()
    home = Place(str(layout.checkout))
    rows = {name: TaskProgress(name) for name in job.names}
    with view.progress(rows) as on_change:
        state = RunState(
            plan=str(job.path),
            config=settings,
            layout=layout,
            connection=DaemonConnection(home, restart_daemon),
            jobs=job.writers,
            budget=Budget("run", WHOLE_RUN, job.limits),
            rows=rows,
            on_change=on_change,
            hooks=hook_settings(layout.state),
            servers=mcp_config(),
        )
        return await job.scheduler(state).run()
