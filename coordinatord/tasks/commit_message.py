"""Checks the message that an agent submits with, as `git commit -m` would in its worktree."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from agents_shim.protocol import USAGE, Error
from agents_shim.text import printable
from coordinatord.system import processes
from coordinatord.worktrees.checkout import Checkout

HOOK_SECONDS = 300.0


async def judged(checkout: Checkout, message: str) -> str:
    """Return the message as the commit-msg hook leaves it, since a hook may add to it."""
    isolation = checkout.agent_environment()
    path = os.pathsep.join([*map(str, isolation.program_folders), *os.get_exec_path()])
    with tempfile.TemporaryDirectory(prefix="coord-message-") as folder:
        (file := Path(folder, "COMMIT_EDITMSG")).write_text(f"{_tidy(message)}\n", "utf-8")
        done = await processes.run(
            ["git", "hook", "run", "--ignore-missing", "commit-msg", "--", str(file)],
            checkout.path,
            timeout=HOOK_SECONDS,
            env=isolation.variables | {"PATH": path, "GIT_EDITOR": ":"},
        )
        if not done.ok:
            raise Error(
                "message_refused",
                f"The commit-msg hook {done.ending}, so nothing was submitted.\n{done.tail}",
                'Correct the message, then run `agents-shim submit --wait -m "MESSAGE"`.',
            )
        return _tidy(file.read_text("utf-8", "replace"))


def _tidy(message: str) -> str:
    lines = [line.rstrip() for line in message.removeprefix("\ufeff").strip().split("\n")]
    if not lines[0] or any(printable(line) != line for line in lines):
        text = "The message is empty, or has control characters."
        raise Error("usage", text, "agents-shim submit --help", USAGE)
    return "\n".join(lines)
