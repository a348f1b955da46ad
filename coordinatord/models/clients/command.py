"""The adapter for any shell command: the prompt goes to stdin, and the answer is on stdout."""

from __future__ import annotations

import os
from pathlib import Path

from agents_shim.protocol import Json
from coordinatord.models.clients.base import Adapter, Launch, Stop, Workplace, classify_error

MAX_ANSWER_CHARACTERS = 1024 * 1024


class CommandAdapter(Adapter):
    resumes = False
    rate_limit_status = os.EX_TEMPFAIL

    def _launch(self) -> Launch:
        assert self.profile.command
        return Launch(self.profile.command, {"COORDINATORD_BUDGET": f"{self.allowance.dollars:g}"})

    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        return self._launch()

    def write(self, scratch: Path, place: Workplace) -> Launch:
        return self._launch()

    def read(self, event: Json) -> None:
        """Accept a line that reports the cost so far or a tool call. Other lines are the answer."""
        match event:
            case {"cost": int() | float() as cost, **rest} if not rest and 0 <= cost < 1e9:
                self.reply.cost = cost
                if cost > self.allowance.dollars:
                    self.reply.fail("money")
            # A review's verdict or finding may also have a "tool" key, but is not a tool call.
            case {"tool": _} if event.keys().isdisjoint(("verdict", "severity")):
                self.reply.record_tool_call(event)
            case _:
                raise ValueError("not an event")

    def classify_exit(self, status: int | None, output: str) -> Stop:
        """Only the last line is read, since earlier output may be about the task's own code."""
        if status == self.rate_limit_status:
            return "rate_limit"
        if status == os.EX_UNAVAILABLE:
            return "outage"
        return classify_error(output.rstrip().rpartition("\n")[2])

    def read_text(self, line: str) -> None:
        if len(self.reply.text) < MAX_ANSWER_CHARACTERS:
            self.reply.text += f"{line}\n"
