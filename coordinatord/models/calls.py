"""Makes one call to an agent client, and enforces its limits on time, cost and tool calls."""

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
from coordinatord.models.clients.base import JUDGE_FOLDER, Adapter, Allowance, Launch, Reply
from coordinatord.system import processes

# A judge is a reviewer or an advisor: it answers a prompt and changes nothing.
JUDGE_SECONDS, JUDGE_DOLLARS = 600.0, 2.0
# A judge needs few turns, because its only tool is the one that returns its answer.
JUDGE_TURNS = 8
LOOP_REPEATS = 8
LONGEST_CYCLE = 3
CHARACTERS_PER_TOKEN = 4
_NOT_RUNNABLE = (supervisor.NOT_RUNNABLE, supervisor.NOT_FOUND)


def judge_for(profile: Profile) -> Adapter:
    allowance = Allowance(
        seconds=profile.timeout or JUDGE_SECONDS,
        dollars=profile.budget or JUDGE_DOLLARS,
        turns=JUDGE_TURNS,
    )
    return ADAPTERS[profile.client](profile, allowance)


async def consult(adapter: Adapter, prompt: str, checkout: Path, schema: Json | None) -> Reply:
    """Call a reviewer or an advisor.

    A built-in client runs in an empty folder, so that it cannot load the project's memory files. A
    custom command runs in `checkout`.
    """
    with tempfile.TemporaryDirectory(prefix="coordinatord-", ignore_cleanup_errors=True) as scratch:
        empty = Path(scratch, JUDGE_FOLDER)
        empty.mkdir()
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
    """Run the client and return its reply. If cancelled, `adapter.reply` keeps what was read."""
    reply, allowance, price = adapter.reply, adapter.allowance, adapter.profile.price
    began, done = time.monotonic(), None

    def on_line(line: str) -> None:
        adapter.read_line(line)
        if is_looping(reply.tools):
            reply.fail("loop")
        elif len(reply.tools) > allowance.turns:
            reply.fail("turns")
        if reply.stop:
            # Give the client a moment to report its cost and exit before it is stopped.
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
                    on_line=on_line,
                )
        finally:
            reply.seconds = time.monotonic() - began
    _record_ending(adapter, done)
    return reply


def _record_ending(adapter: Adapter, done: processes.Finished | None) -> None:
    reply, allowance = adapter.reply, adapter.allowance
    if done and done.status is None:
        reply.fail("time")
    elif done and done.status in _NOT_RUNNABLE:
        reply.fail("missing", done.tail)
    elif done and not done.ok:
        stop = "killed" if done.killed else adapter.classify_exit(done.status, done.tail)
        reply.fail(stop, done.tail)
        if done.status == adapter.rate_limit_status:
            reply.stop = "rate_limit"
    reply.output = tail(reply.output)
    reply.ending = {
        None: "finished",
        "time": f"timed out after {reply.seconds:.0f} s",
        "money": f"reached its budget of ${allowance.dollars:.2f}",
        "turns": f"reached its limit of {allowance.turns} turns",
        "loop": f"made the same tool calls {LOOP_REPEATS} times in a row",
        "rate_limit": "met a rate limit",
        "outage": "could not reach its model",
        "killed": f"was killed, and {done and done.ending}",
        "missing": "could not be started",
        "crash": done.ending if done and not done.ok else "reported an error",
    }[reply.stop]


def is_looping(calls: list[int]) -> bool:
    """Return whether the latest tool calls are one short cycle, repeated LOOP_REPEATS times."""
    cycles = range(1, min(LONGEST_CYCLE, len(calls) // LOOP_REPEATS) + 1)
    return any(calls[-size * LOOP_REPEATS :] == calls[-size:] * LOOP_REPEATS for size in cycles)


def spending(agent: str, reply: Reply) -> Json:
    """Return the fields that the work log records for every call."""
    return {"agent": agent, "seconds": round(reply.seconds, 3), "cost": reply.cost}


def took(seconds: float, cost: float | None) -> str:
    return f"{seconds:.0f} s" + ("" if cost is None else f", ${cost:.2f}")
