"""Updates the operator's repository when a remote target moves, if no work is lost by that."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress

import anyio

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Target
from coordinatord.git.clean_room import TIP_REF, CleanRoom
from coordinatord.git.commands import Git, GitError
from coordinatord.landing.publish.operator_submodules import follow_pointers
from coordinatord.landing.publish.routes import fast_forward, one_line
from coordinatord.system.workers import Warnings, Workers
from coordinatord.worklog.log import WorkLog

# How long a landing waits for the operator's checkout to be updated. A slow hook must not delay the
# queue, so after this time the update goes on in the background.
CHECKOUT_SECONDS = 1.0
_NOT_UPDATED = "ref_not_updated"
_BEHIND = "behind"


class LocalCopy:
    """Owns the daemon's updates of the operator's tracking ref and local branch."""

    def __init__(
        self, room: CleanRoom, operator_git: Git, log: WorkLog, workers: Workers, warnings: Warnings
    ) -> None:
        self._room, self._git, self._log = room, operator_git, log
        self._workers, self._warnings = workers, warnings
        self._handed_out: tuple[Target, str] | None = None
        self._why_behind: Error | None = None
        self._lock, self._submodules_lock = anyio.Lock(), anyio.Lock()

    async def hand_out(self, target: Target, tip: str) -> None:
        """Give the shared repository a new tip, for tasks to start from."""
        if not target.remote or self._handed_out == (target, tip):
            return
        refs = (
            [TIP_REF, f"refs/remotes/{target}"] if self._room.is_named(target.remote) else [TIP_REF]
        )
        try:
            await self._room.hand_out(*(f"+{tip}:{ref}" for ref in refs))
            self._handed_out = target, tip
            self._warnings.set(_NOT_UPDATED, None)
        except GitError as error:
            # A stale lock on one of the operator's refs must not stop the queue.
            text = f"Your repository's {target} was not updated: {one_line(error.output)}"
            self._warnings.set(_NOT_UPDATED, Error(_NOT_UPDATED, text, "Remove the cause."))

    async def fast_forward(self, target: Target, tip: str, landed_on: str | None) -> None:
        """`landed_on` is the tip before this one, if it was the queue that moved the target."""
        if target.remote:
            done = anyio.Event()
            self._workers.spawn(self._update_branch, target, tip, done)
            with anyio.move_on_after(CHECKOUT_SECONDS):
                await done.wait()
        elif landed_on:  # The landing itself has fast-forwarded the checkout.
            self._workers.spawn(self._update_submodules, landed_on, tip)

    async def _update_submodules(self, old: str, new: str) -> None:
        if not (self._git.folder / ".gitmodules").exists():
            return
        try:
            async with self._submodules_lock:
                # The target may not be the branch that is checked out.
                if await self._git.contains("HEAD", new):
                    await follow_pointers(self._git, old, new)
        except GitError as error:
            text = (
                f"A submodule of your checkout was left as it is: {one_line(error.output)} "
                "Run `git submodule update --recursive` once that is solved."
            )
            self._log.record("warning", text)

    async def _update_branch(self, target: Target, tip: str, done: anyio.Event) -> None:
        try:
            async with self._lock:
                old = await self._git.resolve(target.ref)
                moved = await fast_forward(self._git, target.ref, tip)
                if moved.ok and old:
                    self._workers.spawn(self._update_submodules, old, tip)
            cause = None if moved.ok else await self._explain(target, tip, moved.stderr)
            if cause and not self._why_behind:
                self._log.record("warning", f"Your checkout was left as it is. {cause.message}")
            self._why_behind = cause
        finally:
            done.set()

    async def _explain(self, target: Target, tip: str, output: str) -> Error:
        pull = shlex.join([target.remote or "", target.branch])
        if not await self._git.contains(tip, target.ref):
            text = "It has commits of your own that have not landed."
            return Error(_BEHIND, text, f"git pull --rebase {pull}")
        # Git lists the files that it would overwrite, each after a tab.
        if files := [line.strip() for line in output.split("\n") if line.startswith("\t")]:
            text = f"Updating it would overwrite your uncommitted {some(files, 3)}."
            return Error(
                _BEHIND, text, f"Commit or move that, then run `git pull --rebase {pull}`."
            )
        cause = re.sub(r"\b(error|fatal): ", "", one_line(output))
        return Error(_BEHIND, f"Git cannot update it: {cause}", f"git pull --ff-only {pull}")

    async def why_behind(self, target: Target) -> Error | None:
        """Say why the operator's branch could not be updated, unless they have since updated it."""
        with suppress(Error):
            if self._why_behind and await self._git.contains(target.ref, self._room.tip.commit):
                self._why_behind = None
        return self._why_behind
