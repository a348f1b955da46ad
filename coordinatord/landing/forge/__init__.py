"""The forge that hosts the target: its checks, its pull requests and our branches on it."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio

from agents_shim.text import redact, tail
from coordinatord.config import Target
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import Git
from coordinatord.landing.forge.address import NEEDS_COMMANDS, address_of
from coordinatord.landing.forge.base import (
    ForgeError,
    Head,
    Host,
    Requests,
    RequestState,
    RequestView,
)
from coordinatord.landing.forge.checks import ChecksReport, CheckState, judge
from coordinatord.landing.forge.commands import ForgeCommands
from coordinatord.landing.forge.gh import Gh
from coordinatord.landing.forge.github import GitHub
from coordinatord.system.children import Environment

RULES_MAX_AGE_SECONDS = 600.0
CHECKS_SHOWN, LOGS_SHOWN = 10, 3


async def find_host(git: Git, remote: str, base: str, variables: Environment) -> Host:
    """Find out which kind of forge a remote is on. Programs such as gh get `variables`."""
    from coordinatord.landing.forge.gitea import Gitea  # An HTTP client is slow to import.

    address = await address_of(git, remote)
    gh = Gh(git.folder, variables, address)
    if address.host in ("github.com", os.environ.get("GH_HOST")):
        return GitHub(gh, base)
    gitea, trouble = Gitea(git, address, base), None
    try:
        if await gitea.is_there():
            return gitea
    except ForgeError as error:
        trouble = error
    try:
        await gh.api("meta")
    except ForgeError:
        text = f"{address.site} does not answer as Gitea, and gh does not reach it as GitHub."
        raise trouble or ForgeError(text, f"Log in with gh. Or: {NEEDS_COMMANDS}") from None
    return GitHub(gh, base)


class Forge:
    """Owns the choice of how each call reaches the forge: by a command, or by a known API."""

    def __init__(self, room: CleanRoom, checkout: Path, target: Target) -> None:
        self._room, self._target = room, target
        self._commands = ForgeCommands(room, target, checkout)
        self._known_host: Host | None = None
        self._required: Sequence[str] = ()
        self._required_at = -math.inf

    async def _host(self) -> Host:
        if not self._known_host:
            room, target = self._room, self._target
            remote = room.address(target.remote)
            self._known_host = await find_host(room.git, remote, target.branch, room.env)
        return self._known_host

    async def requests(self) -> Requests:
        return self._commands if self._target.forge.open else await self._host()

    @property
    def checks_command(self) -> str | None:
        return self._target.forge.checks

    async def omits_known_commits(self) -> bool:
        return not self.checks_command and (await self._host()).omits_known_commits

    async def required_checks(self, max_age: float = RULES_MAX_AGE_SECONDS) -> Sequence[str]:
        if self._target.forge.checks:
            return ()
        if anyio.current_time() - self._required_at >= max_age:
            with expecting_known_shape():
                self._required = await (await self._host()).required_checks()
            self._required_at = anyio.current_time()
        return self._required

    async def checks(
        self, head: Head, required: Collection[str] = (), usual: Collection[str] = ()
    ) -> ChecksReport:
        if self._target.forge.checks:
            return await self._commands.checks(head)
        with expecting_known_shape():
            return judge(await (await self._host()).checks_on(head.commit), required, usual)

    async def late_checks_on(self, commit: str) -> set[str]:
        """Return the names of the checks that an outside CI has put on a commit."""
        with expecting_known_shape():
            checks = await (await self._host()).checks_on(commit)
        return {check.name for check in checks if check.may_come_late}

    async def view(self, head: Head) -> RequestView:
        with expecting_known_shape():
            view = await (await self.requests()).view(head)
        if view.state is RequestState.OPEN and self._target.forge.checks:
            report = await self._commands.checks(head)
            may_merge = view.may_merge and report.state is CheckState.PASSED
            return view._replace(report=report, may_merge=may_merge)
        return view

    async def explain(self, report: ChecksReport, commit: str) -> str:
        """Return the name and link of each check that did not pass, and the end of its log."""
        parts = [report.output]
        for place, check in enumerate(report.checks[:CHECKS_SHOWN]):
            said = f"{tail(check.description)} {check.link}".strip()
            parts.append(f"{check.name}: {said or check.state.name.lower()}")
            if place < LOGS_SHOWN and report.state is CheckState.FAILED:
                with suppress(ForgeError), expecting_known_shape():  # A log may have expired.
                    parts.append(tail(await (await self._host()).log_of(check, commit)))
        return redact("\n".join(filter(None, parts)))

    async def cancel_runs(self, head: Head) -> None:
        if not (self._target.forge.checks or self._target.forge.open):
            with expecting_known_shape():
                await (await self._host()).cancel_runs(head)


@contextmanager
def expecting_known_shape() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ForgeError(f"The forge's answer cannot be understood ({error!r}).") from None
