"""Turns the checks that a forge shows on one commit into one answer."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from agents_shim.text import some


class CheckState(Enum):
    PENDING = auto()
    PASSED = auto()
    FAILED = auto()
    BROKEN = auto()
    """It ended without a verdict, as a cancelled job does."""
    SKIPPED = auto()
    MISSING = auto()
    """It has not been reported at all."""
    UNKNOWN = auto()
    """It has not failed, and the forge says no more than that."""


class CheckResult(NamedTuple):
    name: str
    state: CheckState
    link: str = ""
    description: str = ""
    job: int | None = None
    """The id under which the forge keeps its log."""
    may_come_late: bool = True
    """The forge's own CI lists its work at the push. Any other CI reports when it likes."""


class ChecksReport(NamedTuple):
    """What all the checks on a commit come to."""

    state: CheckState
    checks: Sequence[CheckResult] = ()
    """Those that decide the state."""
    output: str = ""

    @property
    def names(self) -> str:
        return some(check.name for check in self.checks)


class EndedChecks(NamedTuple):
    """The checks of a pull request that failed, or that ended without a verdict."""

    report: ChecksReport
    output: str
    seconds: float


def judge(
    checks: Sequence[CheckResult],
    required: Collection[str] = (),
    usual: Collection[str] = (),
    may_skip: bool = False,
) -> ChecksReport:
    """Only `required` checks count, if there are any. Otherwise all do, and `usual` must report.

    `may_skip` is for a pull request, where the forge's own rules accept a check that was skipped.
    """
    wanted = required or usual
    checks = [check for check in checks if check.state is not CheckState.MISSING]
    counted = [
        check
        for check in checks
        if any(_is_named(check, name) for name in wanted)
        or not (required or check.state is CheckState.SKIPPED)
    ]
    skipped = _having(CheckState.SKIPPED, counted)
    missing = [
        CheckResult(name, CheckState.MISSING)
        for name in wanted
        if not any(_is_named(check, name) for check in checks)
    ]
    # A job is skipped if one that it needs has failed, and is not listed until that one has ended.
    may_grow = missing or any("*" in name for name in required)
    if failed := _having(CheckState.FAILED, checks if skipped else counted):
        return ChecksReport(CheckState.FAILED, failed)
    if pending := _having(CheckState.PENDING, checks if may_grow else counted):
        return ChecksReport(CheckState.PENDING, pending)
    broken = _having(CheckState.BROKEN, checks if skipped else counted)
    if broken or (skipped and not may_skip):
        return ChecksReport(CheckState.BROKEN, [*broken, *skipped])
    if missing or not counted:
        return ChecksReport(CheckState.MISSING, missing)
    return ChecksReport(CheckState.PASSED, counted)


def _is_named(check: CheckResult, name: str) -> bool:
    return check.name == name or fnmatchcase(check.name, name)


def _having(state: CheckState, checks: Sequence[CheckResult]) -> list[CheckResult]:
    return [check for check in checks if check.state is state]
