"""One task's writer: its calls, its conversation and its spending."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import anyio

from agents_shim.launch import environment
from agents_shim.protocol import RUNNER_VARIABLE, Json
from agents_shim.text import tail
from coordinatord.models import calls
from coordinatord.models.clients import ADAPTERS
from coordinatord.models.clients.base import Adapter, Allowance, Reply, Workplace
from coordinatord.plans import brief
from coordinatord.plans.budget import Budget
from coordinatord.plans.run_state import RunState, TaskProgress

_LEAST_DOLLARS = 0.01


class Writer:
    """Calls the writing agent for one task, and owns its session id and its usage accounting."""

    def __init__(self, state: RunState, row: TaskProgress, budget: Budget) -> None:
        assert state.config.roles.writer
        self._state, self._row, self._budget = state, row, budget
        self._name = state.config.roles.writer
        self.profile = state.config.agent(self._name)
        self._session: str | None = None
        self._session_cost = 0.0
        self._is_adopted = False
        """Whether the session is another agent's, which has not had a call from this runner."""
        self.lost_session = False
        """Whether the last call failed because the client could not resume the session."""
        self.used_run_share = False
        """Whether the last call stopped at its share of the run's budget, not at a task limit."""

    def resume_session(self, call: Json | None) -> None:
        """Continue the session of an earlier run, if the same agent is used and can resume."""
        if call and call["agent"] == self._name and ADAPTERS[self.profile.client].resumes:
            self._session, self._session_cost = call["session"], call["session_cost"]

    def adopt_conversation(self, session: str | None) -> None:
        """Continue the Claude Code conversation that wrote the work, if the writer is able to."""
        if session and session != self._session and self.profile.client == "claude":
            self._session, self._session_cost, self._is_adopted = session, 0.0, True

    def spend(self, resource: str, amount: float) -> None:
        self._budget.used[resource] += amount
        if resource != "seconds":  # The run's time limit counts wall time, not the writers' time.
            self._state.budget.used[resource] += amount
        self._row.attempts = int(self._budget.used["attempts"])
        self._row.seconds = round(self._budget.used["seconds"], 3)
        if resource == "dollars":
            self._row.cost = round(self._budget.used[resource], 6)

    async def call(
        self, task: Json, opening: Mapping[str, str], feedback: Mapping[str, str]
    ) -> Reply:
        state, row, worktree = self._state, self._row, Path(task["path"])
        log = state.layout.run_logs / f"{worktree.name}.log"
        row.log = str(log)
        await self.attach(task, transcript=row.log)
        await state.connection.call(
            "plan_attempt", name=row.name, agent=self._name, attempt=row.attempts
        )
        shares = {resource: state.share(resource) for resource in ("dollars", "turns")}
        allowance = self._allowance(shares)
        adapter = ADAPTERS[self.profile.client](self.profile, allowance)
        state.reserved[row.name] = {"dollars": allowance.dollars, "turns": allowance.turns}
        prompt = brief.prompt(opening, feedback, bool(self._session) and not self._is_adopted)
        place = Workplace(worktree, self._session, state.hooks, state.servers)
        env = environment(task) | {"PWD": str(worktree), RUNNER_VARIABLE: "1"}
        try:
            with tempfile.TemporaryDirectory(prefix="coordinatord-") as scratch:
                launch = adapter.write(Path(scratch), place)
                reply = await calls.call(adapter, launch, prompt, worktree, env, log)
        except anyio.get_cancelled_exc_class():
            adapter.reply.fail("interrupted")
            raise
        finally:
            del state.reserved[row.name]
            await self._record_usage(adapter)
        self.lost_session = bool(place.session and reply.stop == "crash" and not self._session)
        spent = {"dollars": reply.cost or 0, "turns": len(reply.tools)}
        resource = "dollars" if reply.stop == "money" else "turns"
        self.used_run_share = (
            reply.stop in ("money", "turns") and spent[resource] >= shares[resource] > 0
        )
        return reply

    async def attach(self, task: Json, **more: str) -> None:
        """Register the runner's pid on the task, so it does not look abandoned between calls."""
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

    async def _record_usage(self, adapter: Adapter) -> None:
        reply = adapter.reply
        if adapter.cumulative and reply.cost is not None:
            total = max(reply.cost, self._session_cost)
            reply.cost, self._session_cost = total - self._session_cost, total
            if self._is_adopted:
                # The total includes the conversation's earlier cost, which nobody has recorded.
                reply.cost = min(reply.cost, adapter.allowance.dollars)
        if reply.tools or not reply.stop:
            self._session, self._is_adopted = reply.session, False
        elif reply.stop == "crash" and not reply.session:
            self._session = None  # The client has lost the session, so start a new one.
        if not self._session:
            self._session_cost = 0.0
        # A client may retry for minutes before it reports that its model is unavailable.
        if reply.tools or not reply.must_wait:
            self.spend("seconds", reply.seconds)
        self.spend("turns", len(reply.tools))
        if reply.cost is not None:
            self.spend("dollars", reply.cost)
        elif self.profile.is_priced and reply.stop in ("time", "turns", "loop"):
            # The client was stopped before it reported a cost, so charge its whole allowance.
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
