"""Fetches the target's tip, and moves it so that each submission lands exactly once.

A `Push` record, the intent, is stored before every push. If the push or the daemon then fails, the
next fetch shows the outcome: a submission has landed if the target contains its commit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anyio

from agents_shim.protocol import USAGE, Error
from coordinatord.config import Config, Target
from coordinatord.landing import messages
from coordinatord.landing.forge import Forge
from coordinatord.landing.forge.remote import Remote
from coordinatord.landing.forge.scratch import ScratchBranches
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.publish.local_copy import LocalCopy
from coordinatord.landing.publish.open_request import OpenRequest
from coordinatord.landing.publish.pull_requests import ChecksDidNotPass, Closed, PullRequests
from coordinatord.landing.publish.routes import LocalTarget, RemoteTarget, Route
from coordinatord.landing.state import Part, QueueState
from coordinatord.landing.submissions import Submissions
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import Landing, Push
from coordinatord.system.failures import as_error
from coordinatord.system.waiting import Backoff
from coordinatord.system.workers import Workers
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.workspace import FOR_PUSHING, Workspace

SLOW_SECONDS = 10.0
# A killed daemon's push may still be under way for this long.
STRAGGLER_SECONDS = 120.0


@dataclass
class Publisher:
    """Owns every move of the known tip, and the stored intents of pushes."""

    home: WorktreeHome
    store: Store
    log: WorkLog
    workers: Workers
    state: QueueState
    allocator: TicketAllocator
    submissions: Submissions
    git_settings: GitSettings
    local_copy: LocalCopy

    def __post_init__(self) -> None:
        self._room, self._git, self._tip = self.home.room, self.home.room.git, self.home.room.tip
        self._workspace = Workspace(self.home, FOR_PUSHING)
        self._lock, self._fetching = anyio.Lock(), anyio.CancelScope()
        self._remote_name: str | None = None
        self._stragglers_until = 0.0
        self.rewound_to: str | None = None
        """The target's new tip, if it lost commits and the operator has not accepted that."""

    async def open(self, config: Config) -> None:
        """Start to follow the configured target, from its last known tip."""
        self._fetching.cancel()
        async with self._lock:
            target = config.target
            if target.remote != self._remote_name and not self._room.is_named(target.remote):
                # The operator has added a remote, and named it in the settings.
                await self.git_settings.accept(f"remote.{target.remote}.")
            self._remote_name = target.remote
            self._connect(target)
            route = self._route_to(target)
            tip = await self._last_known_tip(route)
            self._room.keep_tip(tip)
            await self.local_copy.hand_out(target, tip)
            await self.allocator.follow(tip, config)
            await self.home.settings.follow_target(self._git, str(target), tip)
            self._config, self._route = config, route
            pushes = self.store.pushes.all() if target.route == "push" else []
            self._set_in_flight([landing for push in pushes for landing in push.landings])
            self._stragglers_until = anyio.current_time() + (STRAGGLER_SECONDS if pushes else 0)
            self._tip.move_to(tip)
            self._tip.request_refresh()
            self._block_after_bypass()

    def _connect(self, target: Target) -> None:
        self.forge = Forge(self._room, self.home.layout.checkout, target)
        self.remote = Remote(self.home, target, self._workspace)
        self.branches = ScratchBranches(self.store, self.log, self.forge, self.remote)

    def _block_after_bypass(self) -> None:
        target = self._config.target
        said = (
            self.store.facts.bypassed_rules_of(str(target)).get() if target.route == "push" else ""
        )
        self.state.block(Part.BYPASS, messages.rules_bypassed(target, said) if said else None)

    def forget_bypass(self) -> None:
        if self.state.is_blocked(Part.BYPASS):
            self.store.facts.bypassed_rules_of(str(self._config.target)).set("")
            self._block_after_bypass()

    def _route_to(self, target: Target) -> Route:
        if target.route == "pull-request":
            return PullRequests(
                self.home,
                self.log,
                target,
                self.remote,
                self.store,
                self.state,
                self.forge,
                self.branches,
            )
        if target.remote:
            return RemoteTarget(self.home, self.log, target, self.remote)
        return LocalTarget(self.home, self.log, target)

    async def _last_known_tip(self, route: Route) -> str:
        target = route.settings
        tip = self.store.facts.tip_of(str(target)).get()
        tip = tip or await self.home.operator_git.resolve(f"refs/remotes/{target}")
        try:
            if tip and not await self._room.has(tip):
                await self._room.take_in([tip], None)
            return tip or await route.fetch_tip("")
        except Error as error:
            raise Error(error.code, error.message, error.next, USAGE) from None

    def _set_in_flight(self, landings: Sequence[Landing]) -> None:
        self.submissions.in_flight = {landing.submission for landing in landings}
        self._tip.is_being_pushed = bool(landings)

    @property
    def expected(self) -> set[str]:
        """The known tip and our pending pushes. Seeing one of these needs no fetch."""
        return {self._tip.commit, *(push.commit for push in self.store.pushes.all())}

    @property
    def request(self) -> OpenRequest | None:
        return self._route.active if isinstance(self._route, PullRequests) else None

    async def serve_refreshes(self) -> None:
        """Fetch the tip whenever someone asks, and keep trying while the target is unreachable."""
        backoff = Backoff()
        while True:
            await self._tip.wait_for_request(None if self._tip.is_reachable else backoff.next())
            async with self._lock:
                request = self._tip.last_request
                with anyio.CancelScope() as self._fetching:
                    if await self._refresh():
                        backoff.reset()
                    self._tip.answer(request)

    def _set_unreachable(self, cause: Error | None) -> None:
        self._tip.is_reachable = cause is None
        self._tip.refreshed.notify()
        self.state.block(Part.FETCHING, cause)

    async def _fetch_tip(self) -> str:
        async def announce_slowness() -> None:
            await anyio.sleep(SLOW_SECONDS)
            text = f"{self._config.target} has not answered in {SLOW_SECONDS:.0f} s."
            self._set_unreachable(Error("remote_unreachable", text, "Check the network."))

        async with anyio.create_task_group() as group:
            if self._tip.is_reachable:
                group.start_soon(announce_slowness)
            tip = await self._route.fetch_tip(self._tip.commit)
            group.cancel_scope.cancel()
        return tip

    async def _refresh(self) -> bool:
        try:
            await self.git_settings.refresh()
            await self._advance(await self._fetch_tip())
            await self.local_copy.hand_out(self._config.target, self._tip.commit)
        except Exception as failure:
            self._set_unreachable(as_error(failure))
            return False
        if anyio.current_time() > self._stragglers_until:
            self._set_in_flight([])
        self._set_unreachable(None)
        return True

    async def publish(
        self, base: str, landings: Sequence[Landing], may_push: Callable[[], bool]
    ) -> None:
        """Move the target from `base` to the last landing, if `may_push` still allows it then."""
        git_settings = self._room.settings.digest
        await self.git_settings.refresh()
        async with self._lock:
            if (
                base != self._tip.commit
                or not may_push()
                or git_settings != self._room.settings.digest
            ):
                return
            route, push = self._route, self._store_intent(base, landings)
            if not isinstance(route, PullRequests):
                await self._push(push)
                return
        try:
            await route.see_through(push, self._tip.refresh)
        except Closed as closed:
            for landing in push.landings:
                self.submissions.refuse(landing.submission, closed.args[0])
        except (Refusal, ChecksDidNotPass):
            # A reused request may be for another batch, whose failure says nothing of this one.
            if push.submissions == [each.submission for each in landings]:
                raise

    def _store_intent(self, base: str, landings: Sequence[Landing]) -> Push:
        # There is one pull request at a time. After a restart, reuse the stored push of the open
        # request, even if the queue has since built another commit.
        reuses_any, commit = isinstance(self._route, PullRequests), landings[-1].commit
        earlier = [
            push
            for push in self.store.pushes.from_base(base)
            if reuses_any or push.commit == commit
        ]
        with self.store.transaction():
            push = (
                earlier[-1]
                if earlier
                else self.store.pushes.add(Push(commit=commit, base=base, landings=list(landings)))
            )
        self.allocator.add_offers(push.landings)
        return push

    async def _push(self, push: Push) -> None:
        self.submissions.in_flight |= {landing.submission for landing in push.landings}
        self._tip.is_being_pushed = True
        try:
            await self._route.move(push)
        except (Error, Refusal):
            if not await self._refresh():
                self._tip.request_refresh()
            if self._tip.commit == push.base:
                raise
        else:
            if said := self._route.bypassed_rules:
                self.store.facts.bypassed_rules_of(str(self._config.target)).set(said)
                self._block_after_bypass()
            await self._advance(push.commit, is_ours=True)

    async def _advance(self, tip: str, is_ours: bool = False) -> None:
        known = self.store.facts.tip_of(str(self._config.target)).get()
        if tip == known:
            self.rewound_to = None
            return
        if known and not is_ours and not await self._git.contains(tip, known):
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
            removed = (await self._git.text("rev-list", f"{tip}..{self._tip.commit}")).split()
            with self.store.transaction():
                fact = self.store.facts.removed_commits
                fact.set([*fact.get(), *removed])
                self.submissions.note_removed(set(removed))
                text = f"Accepted the rewind to {tip[:10]}; {len(removed)} commits stay removed."
                self.log.record("rewind", text, None, "operator", removed=removed)
            await self._adopt(tip)
            self._set_unreachable(None)

    async def _adopt(self, tip: str) -> None:
        """Make this the known tip. Each stored push from another base has now landed or failed."""
        target, old = self._config.target, self._tip.commit
        overtaken = [push for push in self.store.pushes.all() if push.base != tip]
        arrivals = [
            arrival for push in overtaken if (arrival := await self._route.arrival(push, tip))
        ]
        arrivals += await self._route.unexpected_arrivals(tip)
        await self.local_copy.hand_out(target, tip)
        if tip != old:
            await self.local_copy.fast_forward(target, tip, old if arrivals else None)
        is_from_outside = tip != old and all(arrival.commit != tip for arrival in arrivals)
        new_commits = await self._git.text("rev-list", f"{old}..{tip}") if is_from_outside else ""
        await self.allocator.follow(tip, self._config)
        await self.home.settings.follow_target(self._git, str(target), tip)
        self._room.keep_tip(tip)
        with self.store.transaction():
            for landing in (landing for arrival in arrivals for landing in arrival.landings):
                self.submissions.mark_landed(landing, str(target))
            if is_from_outside:
                self._tip.outside_moves += 1
                self.submissions.note_on_target(set(new_commits.split()))
                self.log.record("moved", f"{target} moved to {tip[:10]}.", commit=tip)
            for push in overtaken:
                self.store.pushes.delete(push.id)
            self.store.facts.tip_of(str(target)).set(tip)
        if overtaken:
            self._set_in_flight([])
        self.rewound_to = None
        self._tip.move_to(tip)
        self.workers.spawn(self._room.compact)
