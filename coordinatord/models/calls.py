"""Makes one call to a client and keeps it within its bounds, whatever the role."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import anyio

from agents_shim import supervisor
from agents_shim.protocol import Json
from agents_shim.text import tail
from coordinatord.config.agents import Profile
from coordinatord.models.clients import ADAPTERS
from coordinatord.models.clients.base import Adapter, Allowance, Launch, Reply
from coordinatord.system import processes

JUDGE_SECONDS, JUDGE_DOLLARS = 600.0, 2.0
# A judge's only tool is the one that takes its answer.
JUDGE_TURNS = 8
REPEATS = 8
LONGEST_CYCLE = 3
CHARACTERS_PER_TOKEN = 4
_NOT_RUNNABLE = (supervisor.NOT_RUNNABLE, supervisor.NOT_FOUND)


def judge_for(profile: Profile) -> Adapter:
    bounds = profile.timeout or JUDGE_SECONDS, profile.budget or JUDGE_DOLLARS, JUDGE_TURNS
    return ADAPTERS[profile.client](profile, Allowance(*bounds))


async def consult(adapter: Adapter, prompt: str, checkout: Path, schema: Json | None) -> Reply:
    """Ask for judgement. A client starts in an empty folder, where it finds no project memory."""
    with tempfile.TemporaryDirectory(prefix="coordinatord-", ignore_cleanup_errors=True) as scratch:
        (empty := Path(scratch, "empty")).mkdir()
        folder = checkout if adapter.profile.command else empty
        return await call(adapter, adapter.judge(Path(scratch), schema), prompt, folder, {})


async def call(
    adapter: Adapter,
    launch: Launch,
    prompt: str,
    folder: Path,
    env: Mapping[str, str],
    log: Path | None = None,
) -> Reply:
    """Fill in the adapter's reply, as far as it is known, even if this is cancelled."""
    reply, allowance, price = adapter.reply, adapter.allowance, adapter.profile.price
    began, done = time.monotonic(), None

    def watch(line: str) -> None:
        adapter.hear(line)
        if is_looping(reply.tools):
            reply.fail("loop")
        elif len(reply.tools) > allowance.turns:
            reply.fail("turns")
        if reply.stop:
            # A moment to end by itself, and to say what it has spent.
            scope.deadline = min(scope.deadline, anyio.current_time() + 0.2)

    if price and price.of(len(prompt) / CHARACTERS_PER_TOKEN, 0) > allowance.dollars:
        reply.fail("money")
    else:
        try:
            with anyio.CancelScope() as scope:
                done = await processes.run(
                    launch.command,
                    folder,
                    timeout=allowance.seconds,
                    env={**env, **launch.env},
                    stdin=adapter.escape(prompt),
                    log=log,
                    on_line=watch,
                )
        finally:
            reply.seconds = time.monotonic() - began
    _conclude(adapter, done)
    return reply


def _conclude(adapter: Adapter, done: processes.Finished | None) -> None:
    reply, allowance = adapter.reply, adapter.allowance
    if done and done.status is None:
        reply.fail("time")
    elif done and done.status in _NOT_RUNNABLE:
        reply.fail("missing", done.tail)
    elif done and not done.ok:
        reply.fail("killed" if done.killed else "crash", done.tail)
        if done.status == adapter.busy_status:
            reply.stop = "rate_limit"
    reply.output = tail(reply.output)
    reply.ending = {
        None: "finished",
        "time": f"timed out after {reply.seconds:.0f} s",
        "money": f"reached its budget of ${allowance.dollars:.2f}",
        "turns": f"reached its limit of {allowance.turns} turns",
        "loop": f"made the same tool calls {REPEATS} times in a row",
        "rate_limit": "met a rate limit",
        "killed": f"was killed, and {done and done.ending}",
        "missing": "could not be started",
        "crash": done.ending if done and not done.ok else "reported an error",
    }[reply.stop]


def is_looping(calls: list[int]) -> bool:
    cycles = range(1, min(LONGEST_CYCLE, len(calls) // REPEATS) + 1)
    return any(calls[-size * REPEATS :] == calls[-size:] * REPEATS for size in cycles)


def spending(agent: str, reply: Reply) -> Json:
    """What the work log says of every call."""
    return {"agent": agent, "seconds": round(reply.seconds, 3), "cost": reply.cost}


def took(seconds: float, cost: float | None) -> str:
    return f"{seconds:.0f} s" + ("" if cost is None else f", ${cost:.2f}")
