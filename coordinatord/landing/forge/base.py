"""What the queue needs from any forge."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from agents_shim.protocol import Error
from coordinatord.config.target import MergeMethod
from coordinatord.landing.forge.checks import CheckResult, ChecksReport, CheckState

CALL_SECONDS = 120.0


def without_times(log: str) -> str:
    """Remove the time that GitHub and Gitea put before each line of a job's log."""
    return re.sub(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT\S+Z ", "", log)


class ForgeError(Error):
    """The forge gave no usable answer. That says nothing about any submission."""

    def __init__(self, message: str, advice: str = "", code: str = "forge_failed") -> None:
        advice = advice or "Check the forge, its settings and the login"
        super().__init__(code, message, f"{advice}; the queue resumes by itself.")


class Head(NamedTuple):
    """A branch of the queue's on the remote, and the commit that was pushed to it."""

    branch: str
    commit: str


class RequestState(StrEnum):
    NONE = auto()
    OPEN = auto()
    CLOSED = auto()
    MERGED = auto()


class Approval(Enum):
    NOT_NEEDED = auto()
    AWAITED = auto()
    CHANGES_REQUESTED = auto()
    GIVEN = auto()


class RequestView(NamedTuple):
    """What the forge reports about a pull request."""

    state: RequestState
    url: str = ""
    report: ChecksReport = ChecksReport(CheckState.UNKNOWN)
    approval: Approval = Approval.NOT_NEEDED
    may_merge: bool = True
    """Whether it is worth asking the forge to merge now."""
    is_merging: bool | None = None
    """Whether the forge is going to merge it by itself, if the forge says."""
    has_other_commit: bool = False

    @classmethod
    def with_other_commit(cls, url: str, approval: Approval) -> RequestView:
        """Someone else has pushed to its branch, or the forge does not show our push yet."""
        report = ChecksReport(CheckState.MISSING)
        return cls(RequestState.OPEN, url, report, approval, False, has_other_commit=True)


class Protection(NamedTuple):
    """What the forge's rules for the target allow."""

    needs_pull_requests: bool
    merge_methods: Sequence[MergeMethod]
    """The best first."""


class Requests(ABC):
    """Owns the calls that act on pull requests."""

    @abstractmethod
    async def view(self, head: Head) -> RequestView: ...

    @abstractmethod
    async def open(self, head: Head, title: str, body: str) -> None: ...

    @abstractmethod
    async def merge(self, head: Head, method: str) -> None: ...

    @abstractmethod
    async def close(self, head: Head) -> None: ...


class Host(Requests):
    """A forge that needs no settings."""

    omits_known_commits = False
    """Whether its notice of a new branch leaves out the commits that another branch holds."""

    @abstractmethod
    async def checks_on(self, commit: str) -> list[CheckResult]: ...

    @abstractmethod
    async def required_checks(self) -> Sequence[str]:
        """Return the checks that the target's protection asks for."""

    @abstractmethod
    async def protection(self) -> Protection: ...

    @abstractmethod
    async def log_of(self, check: CheckResult, commit: str) -> str:
        """Return a job's log, or nothing if the forge does not keep it."""

    @abstractmethod
    async def cancel_runs(self, head: Head) -> None: ...
