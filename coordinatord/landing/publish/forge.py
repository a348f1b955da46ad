"""Talks to the forge about one pull request: through gh, or through the operator's commands."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agents_shim.protocol import Error
from agents_shim.text import redact
from coordinatord.config import Target
from coordinatord.git.clean_room import CleanRoom
from coordinatord.system import processes

COMMAND_SECONDS = 120.0
STATES = ("none", "open", "failed", "closed", "merged")
_PLAIN_GH = {"GH_PROMPT_DISABLED": "1", "NO_COLOR": "1", "CLICOLOR_FORCE": "0"}


class View(NamedTuple):
    """What the forge reports about a pull request."""

    state: str
    """One of STATES. "failed" means that it is open, and a required check has failed."""
    url: str = ""
    detail: str = ""
    """The failed checks, or the further output of the operator's view command."""


class PullRequest:
    """Owns the forge commands for the pull request from one branch. It may not exist yet."""

    def __init__(
        self, room: CleanRoom, checkout: Path, target: Target, branch: str, commit: str
    ) -> None:
        self._room, self._checkout, self._target = room, checkout, target
        self.branch, self._commit = branch, commit

    async def view(self) -> View:
        if forge := self._target.forge:
            first, *rest = await self._run("view", forge.view) or [""]
            state, _, url = first.strip().partition(" ")
            if state not in STATES:
                raise _failure(f"view command said {first[:80]!r}, not one of {', '.join(STATES)}.")
            return View(state, redact(url), redact("\n".join(rest[-20:])))
        command = [
            "gh",
            "pr",
            "list",
            "--head",
            self.branch,
            "--state",
            "all",
            "--json",
            "state,url",
        ]
        if not (found := json.loads("".join(await self._run("view", command)))):
            return View("none")
        view = View(found[0]["state"].lower(), found[0]["url"])
        if view.state == "open" and (failed := await self._failed_checks()):
            return View("failed", view.url, failed)
        return view

    async def _failed_checks(self) -> str:
        # With no check reported yet, gh prints no JSON and fails.
        command = ["gh", "pr", "checks", self.branch, "--required", "--json", "bucket,name,link"]
        checks = json.loads("".join(await self._run("view", command, check=False)) or "[]")
        failed = (check for check in checks if check["bucket"] in ("fail", "cancel"))
        return "\n".join(f"{check['name']}: {check['link']}" for check in failed)

    async def open(self, title: str, body: str) -> None:
        gh = ["gh", "pr", "create", "--base", self._target.branch, "--head", self.branch]
        gh += [f"--title={title}", "--body-file", "-"]
        forge = self._target.forge
        await self._run("open", forge.open if forge else gh, title=title, body=body)

    async def merge(self) -> None:
        gh = ["gh", "pr", "merge", self.branch, "--auto", f"--{self._target.merge_method}"]
        gh += ["--match-head-commit", self._commit]
        await self._run("merge", self._target.forge.merge if self._target.forge else gh)

    async def close(self) -> None:
        gh = ["gh", "pr", "close", self.branch]
        await self._run("close", self._target.forge.close if self._target.forge else gh)

    async def _repository(self) -> str:
        """Return the value for GH_REPO, which tells gh which repository to use.

        With one remote it is empty: gh finds the remote itself, and then also resolves SSH host
        aliases. With several remotes gh may pick the wrong one, so it is given the URL.
        """
        git, remote = self._room.git, self._room.address(self._target.remote)
        if await git.text("remote") == remote:
            return ""
        url = await git.text("ls-remote", "--get-url", remote)
        # Rewrite an SSH address, `host:path` or `user@host:path`, as `git@host:path`.
        return re.sub(r"^(?:[^@/]+@)?([^:/]+):(?!//)", r"git@\1:", url)

    async def _run(
        self,
        name: str,
        command: str | Sequence[str],
        title: str = "",
        body: str = "",
        check: bool = True,
    ) -> list[str]:
        target, lines = self._target, list[str]()
        # The title and body contain text from agents. The operator's shell commands get them as a
        # variable and on stdin, so that the shell never interprets them.
        env = {
            "COORDINATORD_BRANCH": self.branch,
            "COORDINATORD_BASE": target.branch,
            "COORDINATORD_COMMIT": self._commit,
            "COORDINATORD_METHOD": target.merge_method,
            "COORDINATORD_TITLE": title,
        }
        if not target.forge:
            env = {"GH_REPO": await self._repository(), **_PLAIN_GH, **self._room.env}
        done = await processes.run(
            command,
            # The operator's commands may be scripts in their checkout, so they run there. gh runs
            # in the clean room, where it reads the recorded remotes.
            self._checkout if target.forge else self._room.path,
            timeout=COMMAND_SECONDS,
            env=env,
            stdin=body,
            on_line=lines.append,
        )
        if check and not done.ok:
            raise _failure(f"{name} command {done.ending}.\n{done.tail}")
        return lines


def _failure(rest: str) -> Error:
    return Error(
        "forge_failed",
        f"The pull request's {rest}",
        "Check the forge, its settings and the login; the queue resumes by itself.",
    )
