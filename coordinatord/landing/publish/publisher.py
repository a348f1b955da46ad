"""Knows the target's tip, and moves it so that each submission lands exactly once.

The intent is stored before every push. Whatever then happens to the push or to the daemon, the
next look at the target settles it: a submission has landed if the target holds its commit.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from agents_shim.protocol import USAGE, Error
from coordinatord.config import Config, Target
from coordinatord.core import Core
from coordinatord.git.clean_room import TIP_REF
from coordinatord.git.commands import GitError
from coordinatord.landing.blocks import Blocks
from coordinatord.landing.candidates.merging import REMOVED
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.publish.pull_requests import Closed, PullRequests
from coordinatord.landing.publish.routes import (
    LocalTarget,
    RemoteTarget,
    Route,
    fast_forward,
    one_line,
)
from coordinatord.landing.submissions import Submissions
from coordinatord.store.outcomes import Refusal, as_error
from coordinatord.store.records import Landing, Push, State
from coordinatord.system.waiting import Backoff, Bell, Signal
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worktrees.workspace import FOR_PUSHING, Workspace

TARGET, PAUSED = "target", "paused"
_NOT_HANDED_OUT = "ref_not_updated"
CATCH_UP_SECONDS = 5.0
SLOW_SECONDS = 10.0
# A dead daemon's push may still be under way for this long.
STRAGGLER_SECONDS = 120.0
CHECKOUT_SECONDS = 1.0


class Publisher:
    def __init__(
        self,
        core: Core,
        allocator: TicketAllocator,
        submissions: Submissions,
        blocks: Blocks,
        git_settings: GitSettings,
    ) -> None:
        self._core, self._store, self._git = core, core.store, core.room.git
        self._room, self._git_settings = core.room, git_settings
        self._workspace = Workspace(core.home, FOR_PUSHING)
        self._remote: str | None = None
        # The last tip that the shared repository was given.
        self._handed_out: tuple[Target, str] | None = None
        self._allocator, self._submissions, self._blocks = allocator, submissions, blocks
        self.tip = ""
        self.moved = Signal()
        self.outside_moves = 0
        self.rewound_to: str | None = None
        self._behind: str | None = None
        self._lock, self._checkout_lock = anyio.Lock(), anyio.Lock()
        self._stale, self._looked = Bell(), Signal()
        self._asked = self._answered = 0
        self._looking = anyio.CancelScope()
        self._seen_at = self._stragglers_until = 0.0

    async def open(self, config: Config) -> None:
        """Take up the configured target, from the last tip that is known of it."""
        self._looking.cancel()
        async with self._lock:
            settings = config.target
            if settings.remote != self._remote and not self._room.is_named(settings.remote):
                # The operator has added a remote, and named it in the settings.
                await self._git_settings.accept(f"remote.{settings.remote}.")
            self._remote = settings.remote
            target, key = _route(self._core, settings, self._workspace), f"tip of {settings}"
            tip = self._store.fact(key)
            tip = tip or await self._core.operator_git.resolve(f"refs/remotes/{settings}")
            try:
                if tip and not await self._room.has(tip):
                    await self._room.take_in([tip], None)
                tip = tip or await target.look("")
            except Error as error:
                raise Error(error.code, error.message, error.next, USAGE) from None
            self._room.set_tip(tip)
            await self._hand_out(settings, tip)
            await self._allocator.follow(tip, config)
            await self._core.settings.follow_target(self._git, str(settings), tip)
            self._config, self._target, self._key, self.tip = config, target, key, tip
            pushes = self._store.pushes.find() if settings.route == "push" else []
            self._submissions.in_flight = {e.submission for p in pushes for e in p.landings}
            self._stragglers_until = time.monotonic() + STRAGGLER_SECONDS * bool(pushes)
            self.moved.notify()
            self.ask()

    @property
    def expected(self) -> set[str]:
        """The commits at which the target would be no news."""
        return {self.tip, *(push.commit for push in self._store.pushes.find())}

    @property
    def request(self) -> str | None:
        return self._target.url if isinstance(self._target, PullRequests) else None

    def ask(self) -> None:
        """Have the target looked at soon."""
        self._asked += 1
        self._stale.ring()

    async def catch_up(self, seconds: float = CATCH_UP_SECONDS) -> bool:
        """Look at the target. Return False if that was slow or failed, so the tip may be stale."""
        self.ask()
        wanted = self._asked
        with anyio.move_on_after(min(1, seconds) if TARGET in self._blocks else seconds):
            while self._answered < wanted:
                await self._looked.wait()
        return self._answered >= wanted and TARGET not in self._blocks

    async def glance(self) -> None:
        """Catch up, unless the target was seen a moment ago, is being pushed to, or is away."""
        busy = TARGET in self._blocks or self._submissions.in_flight
        if time.monotonic() - self._seen_at > 1 and not busy:
            await self.catch_up()

    async def recovered(self) -> None:
        while TARGET in self._blocks:
            await self._looked.wait()

    async def keep_watch(self) -> None:
        backoff = Backoff()
        while True:
            await self._stale.wait(backoff.next() if TARGET in self._blocks else None)
            async with self._lock:
                asked = self._asked
                with anyio.CancelScope() as self._looking:
                    if await self._refresh():
                        backoff.reset()
                    self._answered = asked
            self._looked.notify()

    async def _look(self) -> str:
        async def announce_slowness() -> None:
            await anyio.sleep(SLOW_SECONDS)
            text = f"{self._config.target} has not answered in {SLOW_SECONDS:.0f} s."
            self._blocks.set(TARGET, Error("remote_unreachable", text, "Check the network."))

        async with anyio.create_task_group() as group:
            if TARGET not in self._blocks:
                group.start_soon(announce_slowness)
            tip = await self._target.look(self.tip)
            group.cancel_scope.cancel()
        return tip

    async def _refresh(self) -> bool:
        try:
            await self._git_settings.refresh()
            await self._advance(await self._look())
            await self._hand_out(self._config.target, self.tip)
        except Exception as failure:
            self._blocks.set(TARGET, as_error(failure))
            return False
        self._seen_at = time.monotonic()
        if self._seen_at > self._stragglers_until:
            self._submissions.in_flight.clear()
        self._blocks.set(TARGET, None)
        return True

    async def publish(
        self, old: str, landings: Sequence[Landing], valid: Callable[[], bool]
    ) -> None:
        """Move the target from `old` to the last landing, if that is still `valid` by then."""
        recorded = self._room.settings.digest
        await self._git_settings.refresh()
        async with self._lock:
            if old != self.tip or not valid() or recorded != self._room.settings.digest:
                return None
            target, pushes = self._target, self._store.pushes
            # One request at a time: after a restart, the one that is open is seen through.
            same = {} if isinstance(target, PullRequests) else {"commit": landings[-1].commit}
            with self._store.transaction():
                push = pushes.last(base=old, **same) or pushes.add(
                    commit=landings[-1].commit, base=old, landings=list(landings)
                )
            self._allocator.add_offers(push.landings)
            if not isinstance(target, PullRequests):
                return await self._push(push)
        try:
            await target.see_through(push, lambda: self._still_wanted(push), self.catch_up)
        except Closed as closed:
            for landing in push.landings:
                self._submissions.refuse(landing.submission, closed.args[0])
        except Refusal:
            if [each.submission for each in push.landings] == [e.submission for e in landings]:
                raise

    async def _push(self, push: Push) -> None:
        self._submissions.in_flight |= {landing.submission for landing in push.landings}
        try:
            await self._target.move(push)
        except (Error, Refusal):
            if not await self._refresh():
                self.ask()
            if self.tip == push.base:
                raise
        else:
            await self._advance(push.commit, ours=True)

    def _still_wanted(self, push: Push) -> bool:
        ids = tuple(landing.submission for landing in push.landings)
        queued = self._store.submissions.count(id=ids, state=State.QUEUED) == len(ids)
        return queued and not self._store.fact(PAUSED)

    async def _advance(self, tip: str, ours: bool = False) -> None:
        known = self._store.fact(self._key)
        if tip == known:
            self.rewound_to = None
            return
        if known and not ours and not await self._git.contains(tip, known):
            self.rewound_to = tip
            raise Error(
                "target_rewound",
                f"{self._config.target} was rewound or rewritten, from {known[:10]} to {tip[:10]}.",
                "Restore it, or run `coordinatord resume` to go on from where it is now.",
            )
        await self._adopt(tip)

    async def accept_rewind(self) -> None:
        async with self._lock:
            await self._refresh()
            if not (tip := self.rewound_to):
                return
            removed = (await self._git.text("rev-list", f"{tip}..{self.tip}")).split()
            with self._store.transaction():
                self._store.set_fact(REMOVED, [*self._store.fact(REMOVED, ()), *removed])
                text = f"Accepted the rewind to {tip[:10]}; {len(removed)} commits stay removed."
                self._core.record("rewind", text, None, "operator", removed=removed)
            await self._adopt(tip)
            self._blocks.set(TARGET, None)

    async def _adopt(self, tip: str) -> None:
        pushes = self._store.pushes.find()
        overtaken = [push for push in pushes if push.base != tip]
        arrivals = [each for push in overtaken if (each := await self._target.arrival(push, tip))]
        await self._hand_out(self._config.target, tip)
        if self._config.target.remote and tip != self.tip:
            # Most often done before anyone is told, but a slow hook there must not hold us up.
            updated = anyio.Event()
            self._core.spawn(self._update_checkout, tip, updated)
            with anyio.move_on_after(CHECKOUT_SECONDS):
                await updated.wait()
        foreign = tip != self.tip and all(arrival.commit != tip for arrival in arrivals)
        brought = await self._git.text("rev-list", f"{self.tip}..{tip}") if foreign else ""
        await self._allocator.follow(tip, self._config)
        await self._core.settings.follow_target(self._git, str(self._config.target), tip)
        self._room.set_tip(tip)
        with self._store.transaction():
            for arrival in arrivals:
                for landing in arrival.landings:
                    self._submissions.land(landing)
            if foreign:
                self.outside_moves += 1
                self._submissions.reconsider(brought.split())
                self._core.record(
                    "moved", f"{self._config.target} moved to {tip[:10]}.", commit=tip
                )
            # The lease of any other push has now run out.
            self._store.pushes.delete(id=tuple(push.id for push in overtaken))
            self._store.set_fact(self._key, tip)
        if overtaken:
            self._submissions.in_flight.clear()
        self.tip, self.rewound_to, self._seen_at = tip, None, time.monotonic()
        self.moved.notify()
        self._core.spawn(self._room.compact)

    async def _hand_out(self, target: Target, tip: str) -> None:
        """Give the shared repository a new tip, for tasks to start from."""
        if not target.remote or self._handed_out == (target, tip):
            return
        refs = [
            TIP_REF,
            *([f"refs/remotes/{target}"] if self._room.is_named(target.remote) else []),
        ]
        try:
            await self._room.hand_out(*(f"+{tip}:{ref}" for ref in refs))
            self._handed_out = target, tip
            self._core.warn(_NOT_HANDED_OUT, None)
        except GitError as error:
            # A stale lock on one of the operator's refs must not stop the queue.
            text = f"Your repository's {target} was not updated: {one_line(error.output)}"
            self._core.warn(_NOT_HANDED_OUT, Error(_NOT_HANDED_OUT, text, "Remove the cause."))

    async def why_behind(self) -> str | None:
        """Say why the operator's branch was not brought along, unless they have since done so."""
        with suppress(Error):
            git = self._core.operator_git
            if self._behind and await git.contains(self._config.target.ref, self.tip):
                self._behind = None
        return self._behind

    async def _update_checkout(self, tip: str, done: anyio.Event) -> None:
        """Bring the operator's branch along, where that can lose nothing."""
        try:
            async with self._checkout_lock:
                moved = await fast_forward(self._core.operator_git, self._config.target.ref, tip)
            cause = None if moved.ok else one_line(moved.stderr)
            if cause and not self._behind:
                self._core.record("warning", f"Your checkout was left as it is: {cause}")
            self._behind = cause
        finally:
            done.set()


def _route(core: Core, settings: Target, workspace: Workspace) -> Route:
    if settings.route == "pull-request":
        return PullRequests(core, settings, workspace)
    return (
        RemoteTarget(core, settings, workspace) if settings.remote else LocalTarget(core, settings)
    )
