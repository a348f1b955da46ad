"""Runs gh, at a rate that stays far below GitHub's limit."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import anyio

from agents_shim.supervisor import NOT_FOUND
from coordinatord.landing.forge.address import Address
from coordinatord.landing.forge.base import CALL_SECONDS, ForgeError
from coordinatord.system import processes
from coordinatord.system.children import Environment

# GitHub allows a user 5,000 calls an hour. After a first burst, this makes 900 at most.
SECONDS_PER_CALL, BURST = 4.0, 60
# GitHub asks for at least a minute's silence once a limit has been reached.
RATE_LIMIT_SECONDS = 60.0
_PLAIN_OUTPUT = {"GH_PROMPT_DISABLED": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0", "GH_PAGER": ""}


class Gh:
    """Owns the time of the next call that may be made."""

    def __init__(self, folder: Path, variables: Environment, address: Address) -> None:
        self._folder, self._variables, self._address = folder, variables, address
        self._next_call = -math.inf

    async def run(self, *words: str, stdin: str = "") -> str:
        now, address = anyio.current_time(), self._address
        due = max(self._next_call, now - BURST * SECONDS_PER_CALL)
        self._next_call = due + SECONDS_PER_CALL
        await anyio.sleep_until(due)
        lines: list[str] = []
        done = await processes.run(
            ["gh", *words],
            self._folder,
            timeout=CALL_SECONDS,
            env={
                "GH_REPO": f"{address.host}/{address.repository}",
                **_PLAIN_OUTPUT,
                **self._variables,
            },
            stdin=stdin,
            on_line=lines.append,
        )
        if done.ok:
            return "\n".join(lines)
        if done.status == NOT_FOUND:
            raise ForgeError("gh is not on the daemon's PATH.", "Install gh, and log in with it")
        # The error comes after any partial answer, which may not end its line.
        said = re.split(r"(?:^|(?<=\}))gh: |\n", done.tail.strip())[-1][-400:]
        if re.search(r"(?i)rate limit|HTTP 429", done.tail[-1000:]):
            self._next_call = max(self._next_call, anyio.current_time() + RATE_LIMIT_SECONDS)
            advice = "Wait, or give the daemon a token that nothing else uses"
            raise ForgeError(f"GitHub's rate limit is used up: {said}", advice, "forge_rate_limit")
        raise ForgeError(f"`gh {' '.join(words[:2])}` {done.ending}: {said}\n{done.tail}")

    async def api_text(self, path: str, *options: str) -> str:
        path = path.replace("{repository}", self._address.repository)
        return await self.run("api", path, "--hostname", self._address.host, *options)

    async def api(self, path: str, *options: str) -> Any:
        text = await self.api_text(path, *options)
        try:
            return json.loads(text)
        except ValueError:
            raise ForgeError(f"GitHub's answer is not JSON: {text[:80]!r}") from None

    async def ask_repository(self, query: str, **variables: object) -> Any:
        """Run a GraphQL query that begins at the repository."""
        owner, name = self._address.repository.split("/")
        options = (
            f"--{'raw-field' if isinstance(value, str) else 'field'}={key}={value}"
            for key, value in {"query": query, "owner": owner, "name": name, **variables}.items()
            if value is not None
        )
        return (await self.api("graphql", *options))["data"]["repository"]
