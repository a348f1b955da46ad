"""Lands work on a protected target: pushes each batch to a branch, and opens a pull request.

The branch is named after the stored `Push` record, so a restarted daemon finds the request again.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

import anyio
import msgspec

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Target
from coordinatord.git import trees
from coordinatord.landing.publish.forge import PullRequest, View
from coordinatord.landing.publish.routes import ASK_SECONDS, Arrival, RemoteTarget
from coordinatord.store.database import Store
from coordinatord.store.facts import Breach
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal, State
from coordinatord.store.records import Push
from coordinatord.system.waiting import Backoff
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.workspace import Workspace

# After this long the queue says that it is blocked, and goes on waiting.
PATIENCE_SECONDS = 3600.0
# A forge refuses to merge while it is still working out whether it can.
MERGE_TRIES = 4
# Takes the place of the count of failed tries, once the forge has agreed to merge.
_MERGE_ACCEPTED = -1
_UP_TO_DATE = "Have the forge require that a branch is up to date before it merges."


class Closed(Exception):
    """Someone closed the request. Carries the Refusal for every submission in it."""


class PullRequests(RemoteTarget):
    """Owns the queue's one open pull request, from opening it to finding it on the target."""

    def __init__(
        self, home: WorktreeHome, log: WorkLog, settings: Target, workspace: Workspace, store: Store
    ) -> None:
        super().__init__(home, log, settings, workspace)
        self._store = store
        self.url: str | None = None
        self._first_task_failed_alone: int | None = None
        # Keeps a request from being opened while it is being withdrawn.
        self._lock = anyio.Lock()
        self._withdrawn = ""

    def _request(self, push: Push) -> PullRequest:
        return PullRequest(
            self._room,
            self._operator_git.folder,
            self.settings,
            f"coordinatord/{_name(push)}",
            push.commit,
        )

    async def see_through(
        self,
        push: Push,
        is_wanted: Callable[[], bool],
        refresh_tip: Callable[[], Awaitable[object]],
    ) -> None:
        """Open the pull request, ask the forge to merge it, and poll until the push is settled.

        The loop ends when the stored push is deleted. `refresh_tip` causes that if the target has
        moved, whether by this request or not. If the request fails, is closed or is no longer
        wanted, it is withdrawn here.
        """
        request, backoff, tries = self._request(push), Backoff(), 0
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._store.pushes.get(push.id):
            async with self._lock:
                view = await request.view()
                if _name(push) == self._withdrawn or view.state == "merged":
                    pass  # `refresh_tip` below finds out whether it landed.
                elif not is_wanted() or view.state in ("failed", "closed"):
                    if await self._withdraw(push, request):
                        self._give_up(push, view if is_wanted() else None)
                        return
                elif view.state == "none":
                    await self.move(push)
                    view = await request.view()
                if (
                    view.state == "open"
                    and tries != _MERGE_ACCEPTED
                    and _name(push) != self._withdrawn
                ):
                    tries = await _try_merge(request, tries)
                    self.url = view.url or request.branch
            await refresh_tip()
            if time.monotonic() > deadline:
                raise Error(
                    "request_waiting",
                    f"The pull request {view.url} has not reached {self.settings} in an hour.",
                    "Approve or close it, or see why its checks do not end.",
                )
            if self._store.pushes.get(push.id):
                await anyio.sleep(backoff.next())

    async def move(self, push: Push) -> None:
        request, table = self._request(push), self._store.submissions
        await self._deliver(push, f"refs/heads/{request.branch}", lease="")
        tasks = [table[landing.submission].task for landing in push.landings]
        rows = (
            f"    {landing.commit[:10]} {task} {' '.join(landing.tickets)}".rstrip()
            for landing, task in zip(push.landings, tasks, strict=True)
        )
        body = f"Numbered and gated by coordinatord on top of {push.base[:10]}:\n\n" + "\n".join(
            rows
        )
        await request.open(f"Land {some(tasks, 3)}"[:200], body)
        self._log.record(
            "requested", f"Opened a pull request for {some(tasks)}.", commit=push.commit
        )

    async def _withdraw(self, push: Push, request: PullRequest) -> bool:
        """Close the request and delete its branch. Return False if it was already merged."""
        if (view := await request.view()).state in ("open", "failed"):
            # Stored before closing, so that a restarted daemon does not think a person closed it.
            self._store.facts.withdrawn_request.set(_name(push))
            await request.close()
            view = await request.view()
        self._withdrawn = _name(push)
        self.url = None
        await self._git.run(
            *("push", "--no-verify", "--delete", self._remote, request.branch),
            timeout=ASK_SECONDS,
            check=False,
        )
        return view.state != "merged"

    def _give_up(self, push: Push, view: View | None) -> None:
        """Delete the stored push. Raise if a person closed the request, or its checks failed."""
        store = self._store
        with store.transaction():
            store.pushes.delete(push.id)
        if view and view.state == "closed" and store.facts.withdrawn_request.get() != _name(push):
            raise Closed(
                Refusal(
                    Reason.REQUEST_CLOSED,
                    f"Its pull request {view.url} was closed without being merged.",
                    "Ask the operator why it was closed.",
                    State.HELD,
                )
            )
        if view and view.state == "failed":
            raise self._check_failed(push, view)

    def _check_failed(self, push: Push, view: View) -> Refusal:
        """Return the refusal for a request whose checks failed.

        If another task also failed alone and nothing has merged since, the forge's CI may be
        broken. The submission is then held instead of rejected.
        """
        text, state = f"The forge's checks failed on {view.url}.", State.REJECTED
        if len(push.landings) == 1:
            task = self._store.submissions[push.landings[0].submission].task_id
            if self._first_task_failed_alone not in (None, task):
                text, state = f"{text} They failed for another task too.", State.HELD
            self._first_task_failed_alone = self._first_task_failed_alone or task
        return Refusal(
            Reason.CHECK_FAILED, text, f"Fix the cause, {RESUBMIT}.", state, output=view.detail
        )

    async def arrival(self, push: Push, tip: str) -> Arrival | None:
        """Find the push on the target by its trees, since a squash or rebase changes commit ids.

        The target has moved, so a request that is still open is out of date. It is withdrawn first.
        """
        async with self._lock:
            merged = not await self._withdraw(push, self._request(push))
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
            if merged:
                await self._require_tip(tip)  # The forge may have merged after our last fetch.
            return None
        if not matches[-1]:
            self._report_breach(landed_in)
        self._first_task_failed_alone = None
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


async def _try_merge(request: PullRequest, tries: int) -> int:
    """Ask the forge to merge. Return the new count of failed tries, or _MERGE_ACCEPTED."""
    try:
        await request.merge()
    except Error:
        if tries + 1 >= MERGE_TRIES:
            raise
        return tries + 1
    return _MERGE_ACCEPTED
