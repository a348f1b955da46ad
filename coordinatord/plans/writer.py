"""One task's writer: its calls, its conversation and its spending."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import anyio

from agents_shim.launch import environment
from agents_shim.protocol import Json
from agents_shim.text import tail
from coordinatord.models import calls
from coordinatord.models.clients import ADAPTERS
from coordinatord.models.clients.base import Adapter, Allowance, Reply, Workplace
from coordinatord.plans import brief
from coordinatord.plans.budget import Budget
from coordinatord.plans.run_state import RunState, TaskProgress

_LEAST_DOLLARS = 0.01


class Writer:
    def __init__(self, state: RunState, row: TaskProgress, budget: Budget) -> None:
        assert state.config.roles.writer
        self._state, self._row, self._budget = state, row, budget
        self._name = state.config.roles.writer
        self.profile = state.config.agent(self._name)
        self._session: str | None = None
        self._session_cost = 0.0
        self.rationed = False
        """Whether the last call spent only its share of the run's limits, not the task's own."""

    def recall(self, call: Json | None) -> None:
        """Go on with the conversation of an earlier run."""
        if call and call["agent"] == self._name and ADAPTERS[self.profile.client].resumes:
            self._session, self._session_cost = call["session"], call["session_cost"]

    def spend(self, what: str, amount: float) -> None:
        self._budget.used[what] += amount
        if what != "seconds":  # The run's are those of the clock.
            self._state.budget.used[what] += amount
        self._row.attempts = int(self._budget.used["attempts"])
        self._row.seconds = round(self._budget.used["seconds"], 3)
        if what == "dollars":
            self._row.cost = round(self._budget.used[what], 6)

    async def call(self, task: Json, opening: Mapping[str, str], news: Mapping[str, str]) -> Reply:
        state, row, worktree = self._state, self._row, Path(task["path"])
        log = state.layout.run_logs / f"{worktree.name}.log"
        row.log = str(log)
        await self.attach(task, transcript=row.log)
        await state.connection.call(
            "plan_attempt", name=row.name, agent=self._name, attempt=row.attempts
        )
        shares = {what: state.share(what) for what in ("dollars", "turns")}
        allowance = self._allowance(shares)
        adapter = ADAPTERS[self.profile.client](self.profile, allowance)
        state.promised[row.name] = {"dollars": allowance.dollars, "turns": allowance.turns}
        prompt = brief.prompt(opening, news, resumed=bool(self._session))
        place = Workplace(worktree, self._session, state.hooks, state.servers)
        env = environment(task) | {"PWD": str(worktree)}
        try:
            with tempfile.TemporaryDirectory(prefix="coordinatord-") as scratch:
                launch = adapter.write(Path(scratch), place)
                reply = await calls.call(adapter, launch, prompt, worktree, env, log)
        except anyio.get_cancelled_exc_class():
            adapter.reply.fail("interrupted")
            raise
        finally:
            del state.promised[row.name]
            await self._account(adapter)
        spent = {"dollars": reply.cost or 0, "turns": len(reply.tools)}
        what = "dollars" if reply.stop == "money" else "turns"
        self.rationed = reply.stop in ("money", "turns") and spent[what] >= shares[what] > 0
        return reply

    async def attach(self, task: Json, **more: str) -> None:
        """In the runner's name, so that the task does not look abandoned between calls."""
        vendor = self.profile.maker
        await self._state.connection.call(
            "attach", task["path"], pid=os.getpid(), vendor=vendor, **more
        )

    def _allowance(self, shares: Mapping[str, float]) -> Allowance:
        left, profile = self._budget.left, self.profile
        dollars = min(left("dollars"), shares["dollars"], profile.budget or math.inf)
        return Allowance(
            min(left("seconds"), profile.timeout or math.inf),
            max(_LEAST_DOLLARS, dollars),
            max(1, math.ceil(min(left("turns"), shares["turns"]))),
        )

    async def _account(self, adapter: Adapter) -> None:
        reply = adapter.reply
        if adapter.cumulative and reply.cost is not None:
            total = max(reply.cost, self._session_cost)
            reply.cost, self._session_cost = total - self._session_cost, total
        if reply.tools or not reply.stop:
            self._session = reply.session
        elif reply.stop == "crash" and not reply.session:
            self._session = None  # The client has lost it, so the next call starts afresh.
        if not self._session:
            self._session_cost = 0.0
        self.spend("seconds", reply.seconds)
        self.spend("turns", len(reply.tools))
        if reply.cost is not None:
            self.spend("dollars", reply.cost)
        elif self.profile.is_priced and reply.stop in ("time", "turns", "loop"):
            # It was ended before it could report, so the run must assume the worst.
            self._state.budget.used["dollars"] += adapter.allowance.dollars
        await self._state.connection.record(
            "plan_call",
            name=self._row.name,
            ending=reply.ending,
            stop=reply.stop,
            turns=len(reply.tools),
            session=self._session,
            session_cost=self._session_cost,
            output=tail(reply.output or reply.text),
            **calls.spending(self._name, reply),
        )
