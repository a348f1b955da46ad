"""Reaches any forge through the commands that the operator gave under [target.forge]."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from pathlib import Path

from agents_shim.text import redact, tail
from coordinatord.config import MAX_CI_SLOTS, Target
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing.forge.base import (
    CALL_SECONDS,
    ForgeError,
    Head,
    Requests,
    RequestState,
    RequestView,
)
from coordinatord.landing.forge.checks import ChecksReport, CheckState
from coordinatord.system import processes

_CHECK_WORDS = ("pending", "passed", "failed", "broken")
_VIEW_WORDS = ("none", "open", "failed", "closed", "merged")


class ForgeCommands(Requests):
    def __init__(self, room: CleanRoom, target: Target, checkout: Path) -> None:
        self._room, self._target, self._checkout = room, target, checkout
        self._handed_out: deque[str] = deque(maxlen=MAX_CI_SLOTS)

    async def checks(self, head: Head) -> ChecksReport:
        word, rest_of_line, output = await self._ask("checks", head, _CHECK_WORDS)
        return ChecksReport(CheckState[word.upper()], output=f"{rest_of_line}\n{output}".strip())

    async def view(self, head: Head) -> RequestView:
        word, url, output = await self._ask("view", head, _VIEW_WORDS)
        if word == "failed":
            report = ChecksReport(CheckState.FAILED, output=output)
            return RequestView(RequestState.OPEN, url, report)
        return RequestView(RequestState(word), url)

    async def open(self, head: Head, title: str, body: str) -> None:
        await self._run("open", head, title=title, stdin=body)

    async def merge(self, head: Head, method: str) -> None:
        await self._run("merge", head, method=method)

    async def close(self, head: Head) -> None:
        await self._run("close", head)

    async def _ask(self, name: str, head: Head, words: Collection[str]) -> tuple[str, str, str]:
        """Return a command's first word, the rest of that line, and its further lines."""
        first, _, further = "\n".join(await self._run(name, head)).strip().partition("\n")
        word, _, rest_of_line = first.strip().partition(" ")
        if word not in words:
            raise ForgeError(
                f"The forge's `{name}` command said {redact(first)[:80]!r}, which is not one of "
                f"{', '.join(words)}.",
                "Correct that command under [target.forge]",
            )
        return word, redact(rest_of_line), tail(further)

    async def _run(
        self, name: str, head: Head, method: str = "", title: str = "", stdin: str = ""
    ) -> list[str]:
        # Text from agents goes into a variable and to stdin, where the shell never interprets it.
        env = {
            "COORDINATORD_BRANCH": head.branch,
            "COORDINATORD_BASE": self._target.branch,
            "COORDINATORD_COMMIT": head.commit,
            "COORDINATORD_METHOD": method or self._target.merge_method or "rebase",
            "COORDINATORD_TITLE": title,
        }
        if head.commit not in self._handed_out:
            await self._room.hand_out(head.commit)  # The command may ask git about it.
            self._handed_out.append(head.commit)
        lines: list[str] = []
        done = await processes.run(
            getattr(self._target.forge, name),
            self._checkout,
            timeout=CALL_SECONDS,
            env=env,
            stdin=stdin,
            on_line=lines.append,
        )
        if not done.ok:
            raise ForgeError(f"The forge's `{name}` command {done.ending}.\n{done.tail}")
        return lines
