"""The queue's own branches on the remote. Each is stored before it is pushed, so none is left."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import anyio
from msgspec.structs import replace

from agents_shim.protocol import Error
from coordinatord.landing.forge import Forge
from coordinatord.landing.forge.base import ForgeError, Head, RequestState
from coordinatord.landing.forge.remote import Remote
from coordinatord.store.database import Store
from coordinatord.store.facts import ScratchBranch
from coordinatord.store.outcomes import State
from coordinatord.store.records import Push
from coordinatord.system.waiting import Backoff, Bell
from coordinatord.worklog.log import WorkLog

# After a restart, the queue has this long to build its candidates and to claim their branches.
CLAIM_SECONDS = 120.0
# A push that was stopped may still arrive for this long.
STRAGGLER_SECONDS = 10.0
LONGEST_RETRY_SECONDS = 600.0
FAILURES_TO_WARN = 5


class ScratchBranches:
    """Owns the stored list of these branches, and removes each one that is no longer used."""

    def __init__(self, store: Store, log: WorkLog, forge: Forge, remote: Remote) -> None:
        self._store, self._log, self._forge, self._remote = store, log, forge, remote
        self._fact, self._bell = store.facts.scratch_branches, Bell()
        self._began = anyio.current_time()
        self._inherited = {branch.name: branch for branch in self._fact.get()}
        self._kept_until: dict[str, float] = {}

    def is_inherited(self, commit: str) -> bool:
        """Say whether an earlier daemon left this commit's checks running."""
        return any(
            each.commit == commit and not (each.has_ended or each.kept_for or each.push)
            for each in self._inherited.values()
        )

    def give_up_runs(self) -> None:
        """Have the next engine start new runs, instead of picking these up."""
        self._fact.set([replace(branch, has_ended=True) for branch in self._fact.get()])

    @contextmanager
    def using(self, branch: ScratchBranch) -> Iterator[None]:
        self._inherited.pop(branch.name, None)
        self._kept_until[branch.name] = math.inf
        self._save(branch)
        try:
            yield
        finally:
            self._kept_until.pop(branch.name, None)
            self._bell.ring()

    def note_stopped_push(self, name: str) -> None:
        self._kept_until[name] = anyio.current_time() + STRAGGLER_SECONDS

    def leave(self, branch: ScratchBranch) -> None:
        """Record a branch for removal, which waits while a push or a kept request needs it."""
        self._save(branch)
        self._bell.ring()

    @property
    def kept_requests(self) -> list[tuple[str, Push]]:
        return [(each.name, each.kept_for) for each in self._fact.get() if each.kept_for]

    def _save(self, branch: ScratchBranch) -> None:
        self._fact.set([*(each for each in self._fact.get() if each.name != branch.name), branch])

    def _is_unused(self, branch: ScratchBranch) -> bool:
        table, now = self._store.submissions, anyio.current_time()
        if branch.push:
            push = self._store.pushes.get(branch.push)
            return not push or push.commit != branch.commit
        if branch.kept_for:
            members = table.with_ids(branch.kept_for.submissions)
            return any(each.state is not State.QUEUED for each in members)
        if branch.name in self._inherited and now - self._began < CLAIM_SECONDS:
            return not table.count_in_state(State.QUEUED)
        return now >= self._kept_until.get(branch.name, 0)

    async def keep_tidy(self) -> None:
        backoff = Backoff()
        while True:
            try:
                await self._remove([each for each in self._fact.get() if self._is_unused(each)])
                backoff.reset()
            except Error as error:
                if backoff.failures == FAILURES_TO_WARN:
                    with suppress(Error):
                        text = f"The queue's own branches cannot be removed yet. {error.message}"
                        self._log.record("warning", text)
                await anyio.sleep(backoff.next(LONGEST_RETRY_SECONDS))
            else:
                await self._bell.wait(1.0 if self._fact.get() else None)

    async def _remove(self, branches: Sequence[ScratchBranch]) -> None:
        for branch in branches:
            # From here on it cannot be claimed.
            self._inherited.pop(branch.name, None)
            self._kept_until.pop(branch.name, None)
            if branch.kept_for:
                self._save(replace(branch, kept_for=None))
        for branch in branches:
            head = Head(branch.name, branch.commit)
            # Deleting the branch matters more, and it closes the request too.
            with suppress(ForgeError):
                if not branch.has_ended:
                    await self._forge.cancel_runs(head)
            with suppress(ForgeError):
                if branch.has_request and (await self._forge.view(head)).state is RequestState.OPEN:
                    await (await self._forge.requests()).close(head)
        for remote in {branch.remote for branch in branches}:
            names = [branch.name for branch in branches if branch.remote == remote]
            if not (deleted := await self._remote.delete(remote, names)).ok:
                raise ForgeError(" ".join(deleted.stderr.split())[-400:])
            self._fact.set([each for each in self._fact.get() if each.name not in names])
