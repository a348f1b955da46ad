"""Follows one pull request: asks for the merge when it is ready, and says what it waits for."""

from __future__ import annotations

from agents_shim.protocol import Error
from coordinatord.landing.forge import Forge, troubles
from coordinatord.landing.forge.base import Approval, ForgeError, Head, RequestState, RequestView
from coordinatord.landing.forge.checks import CheckState
from coordinatord.landing.forge.pace import Pace

STALLED_SECONDS = 3600.0
# A forge may show the old commit for this long after a push.
LAG_SECONDS = 10.0
# A forge refuses to merge while it is still working out whether it can.
MERGE_TRIES = 3
# A forge's merge queue may throw a request out for a flake, so it gets a second chance.
MAX_EJECTIONS = 2
_UNFINISHED = (CheckState.PENDING, CheckState.MISSING, CheckState.UNKNOWN)


class OpenRequest:
    """Owns what has been seen of the request, and the time until the next look."""

    def __init__(self, forge: Forge, head: Head, method: str) -> None:
        self._forge, self._head, self._method = forge, head, method
        self._view = RequestView(RequestState.NONE)
        self._since_opened = self._since_news = Pace()
        self._was_merge_accepted = False
        self._merge_refusals: list[ForgeError] = []
        self._ejections = self._looks_since_ejection = 0

    @property
    def url(self) -> str | None:
        return (
            (self._view.url or self._head.branch) if self._view.state is RequestState.OPEN else None
        )

    @property
    def seconds_open(self) -> float:
        return self._since_opened.elapsed

    @property
    def pause(self) -> float:
        return self._since_news.pause

    @property
    def is_merging(self) -> bool:
        return self._was_merge_accepted if self._view.is_merging is None else self._view.is_merging

    @property
    def has_failed(self) -> bool:
        has_ended = self._view.report.state in (CheckState.FAILED, CheckState.BROKEN)
        return has_ended or self._ejections >= MAX_EJECTIONS

    def note_opened(self) -> None:
        self._since_opened = self._since_news = Pace()

    async def look(self) -> RequestView:
        before, view = self._view, await self._forge.view(self._head)
        self._view = view
        if (view.state, view.report.state, view.approval) != (
            before.state,
            before.report.state,
            before.approval,
        ):
            self._since_news = Pace()
        is_out = (
            self._was_merge_accepted and view.state is RequestState.OPEN and not self.is_merging
        )
        self._looks_since_ejection = self._looks_since_ejection + 1 if is_out else 0
        if self._looks_since_ejection > 1:  # One look may be from before the forge had caught up.
            self._ejections += 1
            self._was_merge_accepted = False
        return view

    async def merge_if_ready(self) -> None:
        view = self._view
        is_approved = view.approval in (Approval.NOT_NEEDED, Approval.GIVEN)
        if not (view.may_merge and is_approved) or self._was_merge_accepted or view.is_merging:
            return
        try:
            await (await self._forge.requests()).merge(self._head, self._method)
        except ForgeError as error:
            self._merge_refusals = [*self._merge_refusals, error][-MERGE_TRIES:]
        else:
            self._was_merge_accepted, self._merge_refusals, self._since_news = True, [], Pace()

    @property
    def waits_for(self) -> str | None:
        view = self._view
        if view.state is not RequestState.OPEN:
            return None
        if view.approval in (Approval.AWAITED, Approval.CHANGES_REQUESTED):
            return "a reviewer's approval"
        if view.is_merging:
            return "the forge's merge queue"
        if view.report.state in _UNFINISHED:
            return f"its checks ({view.report.names})" if view.report.checks else "its checks"
        return "the forge to merge it"

    @property
    def obstacle(self) -> Error | None:
        """Why it will not be merged until someone acts, if that is so."""
        view, request = self._view, f"The pull request {self.url}"
        if view.state is not RequestState.OPEN:
            return None
        if view.has_other_commit and self._since_news.elapsed > LAG_SECONDS:
            text = f"{request} has commits that the queue did not push, and has not gated."
            advice = "Close it, which holds its submissions. Make that change in a task."
            return Error("request_waiting", text, advice)
        if view.approval is Approval.AWAITED:
            advice = "Someone with write access, other than its author, has to approve it there."
            return Error("request_waiting", f"{request} waits for a review.", advice)
        if view.approval is Approval.CHANGES_REQUESTED:
            advice = "That reviewer has to approve it. Or close it, which holds its submissions."
            return Error(
                "request_waiting", f"{request} has a review that asks for changes.", advice
            )
        if len(self._merge_refusals) >= MERGE_TRIES:
            text = f"{request} cannot be merged. {self._merge_refusals[-1].message}"
            advice = (
                f"Meet that rule. If the forge does not allow a {self._method}, set merge_method "
                "under [target]."
            )
            return Error("request_waiting", text, advice)
        report, where = view.report, f"the pull request {self.url}"
        if report.state is CheckState.UNKNOWN and report.output:
            return Error(
                "checks_unreadable", f"The checks on {where} cannot be read.", report.output
            )
        is_silent = report.state is CheckState.MISSING and not self.is_merging
        if is_silent and self._since_news.elapsed > troubles.START_SECONDS:
            advice = "A required check may not run on it, or another rule is unmet; that page says."
            return troubles.not_started(report, where, advice)
        if self._since_news.elapsed > STALLED_SECONDS:
            text = f"{request} has waited for {self.waits_for} for over an hour."
            return Error("request_waiting", text, "See on that page why, or close it.")
        return None
