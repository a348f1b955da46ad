"""Says why the forge's checks give no verdict, in the same words for a gate and for a request."""

from __future__ import annotations

from agents_shim.protocol import Error
from coordinatord.landing.forge.checks import ChecksReport, CheckState
from coordinatord.landing.forge.workflows import TRIGGER_ADVICE

# A CI that has shown no sign of a commit after this long has probably not heard of it.
START_SECONDS = 60.0


def not_triggered(where: str) -> Error:
    advice = (
        "If your CI is not a workflow, list its checks in the gate's `require`. Otherwise: "
        f"{TRIGGER_ADVICE}"
    )
    return Error("ci_not_started", f"No workflow runs on {where}.", advice)


def not_started(report: ChecksReport, where: str, advice: str) -> Error:
    what = f"{report.names} has not" if report.checks else "No check has"
    return Error("ci_not_started", f"{what} reported on {where}.", advice)


def stalled(report: ChecksReport, where: str, seconds: float) -> Error:
    what = report.names if report.state is CheckState.PENDING and report.checks else "CI"
    return Error(
        "ci_stalled",
        f"{what} has not ended on {where} after {seconds / 60:.0f} min.",
        "Check that CI has a free runner, and that it runs on that branch.",
    )


def broken(report: ChecksReport, where: str, output: str) -> Error:
    return Error(
        "ci_broken",
        f"{report.names or 'CI'} was cancelled, skipped or broken on {where}.\n{output}".strip(),
        "Look at that run. The queue starts another by itself.",
    )
