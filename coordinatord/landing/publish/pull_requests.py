"""Lands work on a protected target: pushes each batch to a branch, and opens a pull request.

The branch is named after the stored `Push` record, so a restarted daemon finds the request again.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

import anyio
import msgspec

from agents_shim.text import some
from coordinatord.config import Target
from coordinatord.git import trees
from coordinatord.landing.forge import Forge
from coordinatord.landing.forge.base import Approval, ForgeError, Head, RequestState, RequestView
from coordinatord.landing.forge.checks import CheckState, EndedChecks
from coordinatord.landing.forge.remote import Remote
from coordinatord.landing.forge.scratch import ScratchBranches
from coordinatord.landing.publish.open_request import OpenRequest
from coordinatord.landing.publish.routes import Arrival, RemoteTarget, UnexplainedRefusal
from coordinatord.landing.state import Part, QueueState
from coordinatord.store.database import Store
from coordinatord.store.facts import Breach, ScratchBranch
from coordinatord.store.outcomes import Reason, Refusal, State
from coordinatord.store.records import Push
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome

_UP_TO_DATE = "Have the forge require that a branch is up to date before it merges."


class Closed(Exception):
    """Someone closed the request. Carries the Refusal for every submission in it."""


class ChecksDidNotPass(Exception):
    def __init__(self, checks: EndedChecks) -> None:
        self.checks = checks


class PullRequests(RemoteTarget):
    """Owns the queue's one active pull request, from opening it to finding it on the target."""

    def __init__(
        self,
        home: WorktreeHome,
        log: WorkLog,
        settings: Target,
        remote: Remote,
        store: Store,
        state: QueueState,
        forge: Forge,
        branches: ScratchBranches,
    ) -> None:
        super().__init__(home, log, settings, remote)
        self._store, self._state, self._forge, self._branches = store, state, forge, branches
        self.active: OpenRequest | None = None
        # Keeps a request from being opened while it is being withdrawn.
        self._lock = anyio.Lock()
        self._withdrawn = ""

    def _head(self, push: Push) -> Head:
        heir, branch = self._store.facts.reused_request.get()
        return Head(branch if heir == _name(push) else f"coordinatord/{_name(push)}", push.commit)

    def _are_queued(self, push: Push) -> bool:
        members = self._store.submissions.with_ids(push.submissions)
        return all(each.state is State.QUEUED for each in members)

    async def see_through(self, push: Push, refresh_tip: Callable[[], Awaitable[object]]) -> None:
        """Open the pull request, merge it once the forge allows that, and poll until it is settled.

        The loop ends when the stored push is deleted. `refresh_tip` causes that if the target has
        moved, whether by this request or not. If the request fails, is closed or is no longer
        wanted, it is withdrawn here.
        """
        await self._take_over_kept_request(push)
        request = OpenRequest(self._forge, self._head(push), await self._merge_method(push))
        self.active = request
        try:
            while self._store.pushes.get(push.id):
                try:
                    async with self._lock:
                        await self._take_next_step(push, request)
                    self._state.block(Part.REQUEST, request.obstacle)
                except ForgeError as error:
                    self._state.block(Part.REQUEST, error)
                await self._pause(push, request.pause)
                await refresh_tip()
        finally:
            self.active = None
            self._state.unblock(Part.REQUEST)

    async def _pause(self, push: Push, seconds: float) -> None:
        """Wait until the next poll, or until something on this machine concerns the request."""

        def situation() -> object:
            return self._are_queued(push), self._state.is_paused

        before = situation()
        with anyio.move_on_after(seconds):
            while self._store.pushes.get(push.id) and situation() == before:
                await self._log.appended.wait()

    async def _merge_method(self, push: Push) -> str:
        """A forge cannot rebase a merge commit, and drops the signatures of what it rebases."""
        if self.settings.merge_method:
            return self.settings.merge_method
        merges = await self._git.text("rev-list", "--merges", f"{push.base}..{push.commit}")
        return "merge" if merges or await self._git.signs() else "rebase"

    async def _take_over_kept_request(self, push: Push) -> None:
        """Put the push into the request that was kept open for the same submissions, if any."""
        fact = self._store.facts.reused_request
        for branch, earlier in self._branches.kept_requests:
            if earlier.submissions == push.submissions:
                with self._store.transaction():
                    fact.set((_name(push), branch))
                    self._record_branch(push)
        if fact.get()[0] == _name(push):
            await self._push_branch(push, lease=None)

    def _record_branch(self, push: Push) -> None:
        """It is then removed with the push, even if the route has been changed by then."""
        branch = ScratchBranch(
            *self._head(push), self.settings.remote, has_request=True, push=push.id
        )
        self._branches.leave(branch)

    async def _push_branch(self, push: Push, lease: str | None) -> None:
        self._record_branch(push)
        try:
            await self._deliver(push, f"refs/heads/{self._head(push).branch}", lease)
        except (Refusal, UnexplainedRefusal):
            # The queue will try another batch, for which this push must not be reused.
            with self._store.transaction():
                self._store.pushes.delete(push.id)
            raise

    async def _take_next_step(self, push: Push, request: OpenRequest) -> None:
        if _name(push) == self._withdrawn:
            return
        view = await request.look()
        # A forge that merges by itself would not heed a pause.
        is_wanted = self._are_queued(push) and not (self._state.is_paused and request.is_merging)
        if view.state is RequestState.MERGED:
            return  # The next fetch finds out what landed.
        if not is_wanted or view.state is RequestState.CLOSED or request.has_failed:
            ending = await self._ending(push, request, view) if is_wanted else None
            if await self._withdraw(push):
                with self._store.transaction():
                    self._store.pushes.delete(push.id)
                if ending:
                    raise ending
        elif view.state is RequestState.NONE:
            await self.move(push)
            request.note_opened()
        elif not self._state.is_paused:
            await request.merge_if_ready()

    async def _ending(
        self, push: Push, request: OpenRequest, view: RequestView
    ) -> Exception | None:
        """Return what to raise for a request that cannot be merged any more."""
        if view.state is RequestState.CLOSED:
            if self._store.facts.withdrawn_request.get() == _name(push):
                return None
            text = f"Its pull request {view.url} was closed without being merged."
            advice = "Ask the operator why it was closed."
            return Closed(Refusal(Reason.REQUEST_CLOSED, text, advice, State.HELD))
        if view.report.state in (CheckState.FAILED, CheckState.BROKEN):
            output = await self._forge.explain(view.report, push.commit)
            return ChecksDidNotPass(EndedChecks(view.report, output, request.seconds_open))
        text = f"The forge's merge queue threw out its pull request {view.url} twice."
        advice = "That page says why. Approve it to try again."
        return Refusal(Reason.CHECK_FAILED, text, advice, State.HELD, output=view.url)

    async def move(self, push: Push) -> None:
        head, table = self._head(push), self._store.submissions
        await self._push_branch(push, lease="")
        tasks = [table[landing.submission].task for landing in push.landings]
        rows = (
            f"    {landing.commit[:10]} {task} {' '.join(landing.tickets)}".rstrip()
            for landing, task in zip(push.landings, tasks, strict=True)
        )
        body = f"Numbered and gated by coordinatord on top of {push.base[:10]}:\n\n" + "\n".join(
            rows
        )
        # A forge that squashes takes the title as the subject.
        title = (len(tasks) == 1 and push.landings[0].subject) or f"Land {some(tasks, 3)}"
        await (await self._forge.requests()).open(head, title[:200], body)
        self._log.record(
            "requested", f"Opened a pull request for {some(tasks)}.", commit=push.commit
        )

    async def _withdraw(self, push: Push) -> bool:
        """End the push's claim on its request. Return False if that was already merged.

        Closing a request loses its reviews, so one that needs them is kept for the next attempt.
        """
        head = self._head(push)
        view, kept_for = await self._forge.view(head), None
        if view.state is RequestState.OPEN:
            is_reviewed = view.approval is not Approval.NOT_NEEDED
            if is_reviewed and not view.is_merging and self._are_queued(push):
                kept_for = push
            else:
                # Stored first, so that a restarted daemon does not think that a person closed it.
                self._store.facts.withdrawn_request.set(_name(push))
                await (await self._forge.requests()).close(head)
                view = await self._forge.view(head)
        self._withdrawn = _name(push)
        has_ended = view.state is RequestState.MERGED
        self._branches.leave(
            ScratchBranch(*head, self.settings.remote, bool(kept_for), has_ended, kept_for=kept_for)
        )
        return not has_ended

    async def unexpected_arrivals(self, tip: str) -> list[Arrival]:
        """Find the kept requests that someone has merged by hand, though they were out of date."""
        found = []
        for branch, push in self._branches.kept_requests:
            if (await self._forge.view(Head(branch, push.commit))).state is RequestState.MERGED:
                found.append(await self._find_on_target(push, tip))
        return [arrival for arrival in found if arrival]

    async def arrival(self, push: Push, tip: str) -> Arrival | None:
        """The target has moved, so a request that is still open is out of date."""
        async with self._lock:
            is_merged = not await self._withdraw(push)
        arrival = await self._find_on_target(push, tip)
        if is_merged and not arrival:
            await self._require_tip(tip)  # The forge may have merged after our last fetch.
        return arrival

    async def _find_on_target(self, push: Push, tip: str) -> Arrival | None:
        """Find the push by its trees, since a squash or a rebase changes the ids of commits."""
        listing = await self._git.text(
            *("rev-list", "--first-parent", "--no-commit-header", "--format=%T %H"),
            f"{push.base}..{tip}",
        )
        # Maps each tree to the oldest commit that has it.
        commit_by_tree = dict(line.split() for line in listing.splitlines())
        pushed_trees = await self._git.text(
            "rev-parse", *(f"{landing.commit}^{{tree}}" for landing in push.landings)
        )
        matches = [commit_by_tree.get(tree) for tree in pushed_trees.split()]
        landed_in = matches[-1] or await self._first_holding(push, commit_by_tree)
        if not landed_in:
            return None
        if not matches[-1]:
            self._report_breach(landed_in)
        landings = [
            msgspec.structs.replace(landing, commit=match or landed_in)
            for landing, match in zip(push.landings, matches, strict=True)
        ]
        return Arrival(landings, landed_in)

    async def _first_holding(self, push: Push, commits: dict[str, str]) -> str | None:
        """Return the oldest commit to which merging the push would add nothing."""
        for tree, commit in reversed(commits.items()):
            merge = await trees.merge(self._git, commit, push.commit)
            if merge.clean and merge.tree == tree:
                return commit
        return None

    def _report_breach(self, commit: str) -> None:
        text = f"The forge merged onto a target that had moved, so {commit[:10]} was never gated."
        with self._store.transaction():
            self._store.facts.breach.set(Breach(time.time(), text, _UP_TO_DATE))
            self._log.record("breach", text, commit=commit)
        self._log.notify("breach", text, next=_UP_TO_DATE)


def _name(push: Push) -> str:
    """The id tells two attempts at one commit apart, and the commit tells two clones apart."""
    return f"{push.id}-{push.commit[:10]}"
