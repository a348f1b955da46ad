"""The two ways to have the forge check one commit: on a branch, or on a pull request."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing.forge import Forge, troubles
from coordinatord.landing.forge.base import ForgeError, Head, RequestState
from coordinatord.landing.forge.checks import CheckResult, ChecksReport, CheckState, EndedChecks
from coordinatord.landing.forge.remote import Remote, push_output
from coordinatord.landing.forge.scratch import ScratchBranches
from coordinatord.landing.forge.usual_checks import UsualChecks
from coordinatord.landing.forge.workflows import (
    CI_BRANCHES,
    TRIGGER_ADVICE,
    Workflows,
    read_workflows,
)
from coordinatord.landing.gates.steps import Subject
from coordinatord.landing.skip_marks import SKIP_MARK
from coordinatord.store.facts import Facts, ScratchBranch
from coordinatord.worktrees.setup import digest


class PushRefused(Error):
    def __init__(self, branch: str, output: str) -> None:
        super().__init__(
            "ci_push_refused",
            f"The push to {branch} was refused.\n{output}",
            "Let the daemon push to branches under coordinatord/; the queue resumes by itself.",
        )


@dataclass
class BranchRuns:
    """Starts CI by pushing a commit to a branch of its own, and reads the checks on the commit."""

    room: CleanRoom
    facts: Facts
    forge: Forge
    remote: Remote
    branches: ScratchBranches
    remote_name: str
    require: Sequence[str] = ()

    prefix, has_request = CI_BRANCHES, False

    def __post_init__(self) -> None:
        self._ignores_our_branches = False
        self._usual_checks = UsualChecks(self.forge, self.facts, self.room.tip)
        self._last_troubled: str | None = None

    @property
    def rules(self) -> str:
        """A pass holds only while this is the same."""
        return digest(self.prefix, self.require, self.forge.checks_command)

    @asynccontextmanager
    async def started(self, subject: Subject) -> AsyncIterator[Head]:
        head = Head(f"{self.prefix}{subject.commit[:12]}", subject.commit)
        branch = ScratchBranch(head.branch, head.commit, self.remote_name, self.has_request)
        is_inherited, is_pushed = self.branches.is_inherited(head.commit), False
        try:
            with self.branches.using(branch):
                await self._start(head, subject, is_inherited)
                is_pushed = True
                yield head
        except Error:
            self._note_trouble_with(head, subject)
            raise
        except anyio.get_cancelled_exc_class():
            if not is_pushed:
                self.branches.note_stopped_push(head.branch)
            raise

    def _note_trouble_with(self, head: Head, subject: Subject) -> None:
        if subject.tasks:
            self._last_troubled = head.commit

    def note_verdict(self, head: Head, subject: Subject, report: ChecksReport) -> None:
        """Only a run that may still be going is worth cancelling, or picking up after a restart."""
        if report.state is CheckState.FAILED:
            self._note_trouble_with(head, subject)
        else:
            self.branches.leave(
                ScratchBranch(head.branch, head.commit, self.remote_name, self.has_request, True)
            )

    async def _start(self, head: Head, subject: Subject, is_inherited: bool) -> None:
        workflows = await read_workflows(self.room.git, head.commit)
        self._ignores_our_branches = workflows.ignore_our_branches
        if not is_inherited and (start := await self._starting_point(subject, workflows)):
            await self._push(start, head.branch)
        await self._push(head.commit, head.branch)

    async def _starting_point(self, subject: Subject, workflows: Workflows) -> str | None:
        """Return a commit to put on the branch first, if CI would misread a new branch."""
        if workflows.filter_paths:
            return await self._comparison(subject)
        # A CI that is set up on its own server, as Buildbot is, builds the commits that a push
        # lists. It would miss a candidate that a longer one has already brought to the forge.
        is_set_up_elsewhere = not (workflows.started or workflows.has_other_ci_file)
        if is_set_up_elsewhere and await self.forge.omits_known_commits():
            return self.room.tip.commit
        return None

    async def _comparison(self, subject: Subject) -> str:
        """Make a commit against which path filters see the right change.

        A forge compares a new branch with whichever commits it already has, which may be other
        candidates. A run on the target must start the workflows of the one that it explains.
        """
        tip = self.room.tip.commit
        files = tip if subject.tasks else self._last_troubled or tip
        return await self.remote.commit_like(tip, files, [tip], mark=f"\n\n{SKIP_MARK}\n")

    async def _push(self, commit: str, branch: str) -> None:
        ref = f"refs/heads/{branch}"
        if (pushed := await self.remote.push(commit, ref, None)).ok:
            return
        if pushed.status == 1 and "[remote failure]" not in pushed.text:
            raise PushRefused(branch, push_output(pushed, ref))
        text = f"The push to {branch} failed.\n{push_output(pushed, ref)}"
        raise ForgeError(text, "Check the network and the credentials", "push_failed")

    async def report(self, head: Head, seconds: float) -> ChecksReport:
        """Ask for the checks, which were started this many seconds ago."""
        if self.require or self.forge.checks_command:
            return await self.forge.checks(head, self.require)
        required = await self.forge.required_checks()
        report = await self._report_given(head, required)
        if report.state is CheckState.PASSED:
            # The target's rules may have become stricter since they were last read.
            current = await self.forge.required_checks(max_age=0)
            return report if current == required else await self._report_given(head, current)
        return report

    async def _report_given(self, head: Head, required: Sequence[str]) -> ChecksReport:
        if required:
            return await self.forge.checks(head, required)
        if self._ignores_our_branches:
            return ChecksReport(CheckState.MISSING)  # What reports is then a preview or a bot.
        return await self._usual_checks.judge(head)

    def trouble_before_start(
        self, head: Head, report: ChecksReport, seconds: float, has_ever_passed: bool
    ) -> Error | None:
        """Say why CI has shown no sign of a commit, once that is more than a delay."""
        if self.forge.checks_command:
            is_silent = not has_ever_passed
        else:
            is_silent = report.state is CheckState.MISSING and not (
                report.checks and (self.require or has_ever_passed)
            )
        if self._ignores_our_branches and is_silent:
            return troubles.not_triggered(head.branch)
        if report.state is not CheckState.MISSING or seconds < troubles.START_SECONDS:
            return None
        advice = TRIGGER_ADVICE
        if report.checks:
            advice = (
                "Have it run on that branch. If it need not, list the checks that must pass in "
                "the gate's `require`."
            )
        return troubles.not_started(report, head.branch, advice)


class RequestRuns(BranchRuns):
    """Starts the checks that only a pull request gets, by opening one that is never merged."""

    prefix, has_request = "coordinatord/trial/", True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._failed_checks: Sequence[str] = ()
        self._seconds_to_fail = troubles.START_SECONDS

    def note_failed_request(self, ended: EndedChecks) -> None:
        self._failed_checks = [check.name for check in ended.report.checks]
        self._seconds_to_fail = ended.seconds

    async def _start(self, head: Head, subject: Subject, is_inherited: bool) -> None:
        await self._push(head.commit, head.branch)
        if not is_inherited or (await self.forge.view(head)).state is RequestState.NONE:
            what = some((task.name for task in subject.tasks), 3) or "the target alone"
            body = "A check failed, and coordinatord is finding out why. It closes this by itself."
            title = f"Do not merge: checking {what}"[:200]
            await (await self.forge.requests()).open(head, title, body)

    async def report(self, head: Head, seconds: float) -> ChecksReport:
        view = await self.forge.view(head)
        report = view.report
        if view.state in (RequestState.CLOSED, RequestState.MERGED):
            return ChecksReport(CheckState.BROKEN, output=f"Someone closed {view.url}.")
        if report.state is CheckState.UNKNOWN and seconds > 2 * self._seconds_to_fail + 1:
            return ChecksReport(CheckState.PASSED)
        if report.state is CheckState.PASSED and report.checks:
            reported = {check.name for check in report.checks}
            if missing := [name for name in self._failed_checks if name not in reported]:
                checks = [CheckResult(name, CheckState.MISSING) for name in missing]
                return ChecksReport(CheckState.MISSING, checks)
        return report

    def trouble_before_start(
        self, head: Head, report: ChecksReport, seconds: float, has_ever_passed: bool
    ) -> Error | None:
        if report.state is CheckState.MISSING and seconds >= troubles.START_SECONDS:
            where = f"the pull request from {head.branch}"
            return troubles.not_started(report, where, "Check that CI runs on every request.")
        return None
