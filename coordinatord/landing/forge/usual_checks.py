"""Decides which checks to wait for where none is required, since an outside CI announces none."""

from __future__ import annotations

import anyio

from coordinatord.git.target_tip import TargetTip
from coordinatord.landing.forge import Forge, troubles
from coordinatord.landing.forge.base import Head
from coordinatord.landing.forge.checks import CheckResult, ChecksReport, CheckState
from coordinatord.store.facts import Facts

# With nothing known of a CI's checks, a first pass must hold this long, since more may report.
SETTLING_SECONDS = 5.0


class UsualChecks:
    """Owns the names of the checks that have run on candidates, which must then run on each.

    A check that only the target has had is waited for once. It may be a deployment.
    """

    def __init__(self, forge: Forge, facts: Facts, tip: TargetTip) -> None:
        self._forge, self._usual, self._tip = forge, facts.usual_checks, tip
        self._only_on_target: set[str] = set()
        self._green_since: dict[str, float] = {}

    async def judge(self, head: Head) -> ChecksReport:
        usual = set(self._usual.get())
        report = await self._forge.checks(head, usual=usual)
        since = self._green_since.pop(head.commit, anyio.current_time())
        if report.state is not CheckState.PASSED:
            return report
        reported = {check.name for check in report.checks if check.may_come_late}
        on_target = await self._forge.late_checks_on(self._tip.commit)
        awaited = on_target - reported - self._only_on_target
        is_first = reported and not (usual or on_target)
        patience = troubles.START_SECONDS if awaited else SETTLING_SECONDS if is_first else 0
        if anyio.current_time() - since < patience:
            self._green_since[head.commit] = since
            checks = [CheckResult(name, CheckState.PENDING) for name in sorted(awaited)]
            return ChecksReport(CheckState.PENDING, checks)
        self._only_on_target |= awaited
        if reported != usual:
            self._usual.set(sorted(reported))
        return report
