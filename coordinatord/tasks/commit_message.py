"""Has the commit-msg hook judge the message that would land, as `git commit` would."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from agents_shim.protocol import USAGE, Error
from agents_shim.supervisor import NOT_FOUND, NOT_RUNNABLE
from agents_shim.text import printable
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.candidates.message import authored, squashed
from coordinatord.landing.change import Work
from coordinatord.system import processes
from coordinatord.worktrees.checkout import Checkout

HOOK_SECONDS = 300.0


async def check_given(checkout: Checkout, message: str) -> str:
    """Return the agent's message as the hook leaves it, since a hook may add to it."""
    return _tidy(await _run_hook(checkout, _tidy(message), "the message"))


async def check_default(checkout: Checkout, work: Work, merged: Merged) -> None:
    """Judge the message that the queue would make for a squash. The hook's edits are not kept."""
    # Borrowed commits land first, with their own task.
    borrowed = {each.commit for each in work.submission.borrowed}
    if not (own := [each for each in authored(work, merged) if each.id not in borrowed]):
        return
    message = squashed(own, work.task.name, list(merged.changes))
    # The hook has had its say on a commit's own message, when that was committed.
    if all(message != each.message.strip() for each in own):
        subject = message.partition("\n")[0]
        await _run_hook(checkout, message, f'the message made from your commits ("{subject}")')


async def _run_hook(checkout: Checkout, message: str, described_as: str) -> str:
    isolation = checkout.agent_environment()
    path = os.pathsep.join([*map(str, isolation.program_folders), *os.get_exec_path()])
    with tempfile.TemporaryDirectory(prefix="coord-message-") as folder:
        (file := Path(folder, "COMMIT_EDITMSG")).write_bytes(os.fsencode(f"{message}\n"))
        done = await processes.run(
            ["git", "hook", "run", "--ignore-missing", "commit-msg", "--", str(file)],
            checkout.path,
            timeout=HOOK_SECONDS,
            env=isolation.variables | {"PATH": path, "GIT_EDITOR": ":"},
        )
        if done.status in (NOT_FOUND, NOT_RUNNABLE):
            raise Error(
                "missing_tool",
                f"The commit-msg hook needs a program that the daemon cannot run.\n{done.tail}",
                "Ask the operator to start the daemon from a shell in which the hook works.",
            )
        if not done.ok:
            raise Error(
                "message_refused",
                f"The commit-msg hook {done.ending} on {described_as}, so nothing was "
                f"submitted.\n{done.tail}",
                'Give a message that it accepts: `agents-shim submit --wait -m "MESSAGE"`.',
            )
        return file.read_text("utf-8", "replace")


def _tidy(message: str) -> str:
    lines = [line.rstrip() for line in message.removeprefix("\ufeff").strip().split("\n")]
    if not lines[0] or any(printable(line) != line for line in lines):
        text = "The message is empty, or has control characters."
        raise Error("usage", text, "agents-shim submit --help", USAGE)
    return "\n".join(lines)
