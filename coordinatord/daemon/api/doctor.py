"""The part of `coordinatord doctor` that needs the daemon's own environment and state."""

from __future__ import annotations

from agents_shim.protocol import Error, Json
from coordinatord.daemon.api.base import Call, Prose, operation
from coordinatord.daemon.diagnosis import Check, as_answer, examine, rehearse
from coordinatord.daemon.wiring import Parts
from coordinatord.landing.forge import troubles
from coordinatord.landing.forge.base import Head
from coordinatord.landing.forge.workflows import read_workflows
from coordinatord.system.failures import as_error
from coordinatord.tasks.registry import MAX_TASKS


@operation("doctor")
async def doctor(call: Call) -> Json:
    daemon = call.daemon
    checks = [_queue(daemon)]
    for name, problem in (
        ("config", daemon.settings.problem),
        ("counter", daemon.allocator.counter_error(daemon.allocator.ledger)),
    ):
        checks += [Check.of(name, "failed", problem)] if problem else []
    checks += [Check.of("daemon", "warning", warning) for warning in daemon.warnings]
    if daemon.store.worktrees.count() >= MAX_TASKS:
        checks += [Check("tasks", "failed", f"{MAX_TASKS} are live", "coordinatord gc")]
    if daemon.config.uses_forge_checks:
        checks += await _forge(daemon)
    return as_answer(checks + await examine(daemon.layout, daemon.config, daemon.room.git))


async def _forge(daemon: Parts) -> list[Check]:
    """Ask for the checks on the target's tip, which starts no run."""
    config, tip, checks = daemon.config, daemon.tip.commit, []
    if config.ci_gate and (await read_workflows(daemon.room.git, tip)).ignore_our_branches:
        checks.append(Check.of("CI", "warning", troubles.not_triggered("the queue's branches")))
    try:
        if config.ci_gate or not config.target.forge.open:
            await daemon.publisher.forge.checks(Head(config.target.branch, tip))
            checks.append(Check("forge", "ok", "its checks can be read"))
    except Error as error:
        checks.append(Check.of("forge", "failed", error))
    return checks


def _queue(daemon: Parts) -> Check:
    if cause := daemon.state.cause:
        return Check.of("queue", "failed", Error("", f"blocked: {cause.message}", cause.next))
    if daemon.state.is_paused:
        return Check("queue", "warning", "paused, so nothing lands", "coordinatord resume")
    return Check("queue", "ok", "running")


@operation("try_worktree")
async def try_worktree(call: Call) -> Json:
    """Make a worktree as for a new task, and remove it again."""
    pool = call.daemon.pool
    try:
        await pool.discard(await pool.take("doctor", call.daemon.tip.commit))
    except (Error, OSError) as failure:
        headline, _, output = as_error(failure).message.partition("\n")
        step = "Repair that, or `setup` under [worktree]. Until then no task can start."
        return as_answer([Check("tasks", "failed", headline, step, output)])
    return as_answer([Check("tasks", "ok", "a new one can start")])


@operation("rehearse", waits=True)
async def rehearse_target(call: Call) -> Json:
    daemon = call.daemon
    async with daemon.rehearsal_progress.lock:
        await daemon.tip.refresh()
        try:
            return as_answer(await rehearse(daemon.home, daemon.rehearsal_progress.announce))
        finally:
            daemon.rehearsal_progress.announce("")


@operation("await_rehearsal_step", waits=True)
async def await_rehearsal_step(call: Call, after: Prose) -> Json:
    """Return once a rehearsal is doing something other than this."""
    progress = call.daemon.rehearsal_progress
    while progress.step == after:
        await progress.changed.wait()
    return {"step": progress.step}
