"""Works out what needs the operator. `status`, `report` and `show` all read it from here.

Each item gives its cause in one line, and a next step that the operator can take themselves.
"""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass

from agents_shim.protocol import Json
from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason, Stage, State
from coordinatord.store.records import Submission, Task, TmuxPane, Wait
from coordinatord.views.answers import approval_command
from coordinatord.views.lenders import awaited_task, follows_queued_work

_WAITS = {
    "permission": "Its agent waits for permission",
    "answer": "Its agent waits for an answer",
    "instructions": "Its agent has stopped, and waits for instructions",
}


def item(
    kind: str, text: str, command: str | None, task: str | None = None, read: str | None = None
) -> Json:
    """`command` settles the matter, and `read` shows what to know first."""
    return {"kind": kind, "task": task, "text": text, "command": command, "read": read}


def describe_wait(wait: Wait) -> str:
    return _WAITS[wait.kind] + (f": {wait.text}" if wait.text else ".")


def resume_command(task: Task) -> str:
    """Return the command that puts its client, or else the operator's shell, in its worktree."""
    agent, program = task.agent, '"$SHELL"'
    # Not `claude --worktree`, which makes a worktree of its own unless the hooks are installed.
    if agent and agent.vendor == "anthropic":
        program = f"claude --resume {agent.session}" if agent.session else "claude"
    elif agent and agent.vendor == "openai":
        program = "codex --no-daemon"
    return f"agents-shim exec {shlex.quote(task.name)} -- {program}"


def _command_to_reach(pane: TmuxPane) -> str:
    """The first half works inside tmux, and the second half outside."""
    is_default = os.path.basename(pane.socket) == "default"
    tmux = "tmux" if is_default else f"tmux -S {shlex.quote(pane.socket)}"
    target = shlex.quote(pane.id)
    return f"{tmux} switch-client -t {target} || {tmux} attach -t {target}"


def cause_of(submission: Submission) -> str:
    """Say in one line why a submission was rejected or held, without the advice for its agent."""
    detail, reason = submission.detail, submission.reason
    text: str = detail.get("cause") or submission.message.partition("\n")[0]
    lines = detail.get("lines") or []
    if reason and reason.stage is Stage.REVIEW and lines:
        return f"{text} {lines[0]}"
    if reason is Reason.CONFLICT and len(detail.get("files", ())) == len(lines) == 1:
        return f"{text.removesuffix('.')}: {lines[0].rpartition(': ')[2]}"
    if reason in (Reason.PUSH_REFUSED, Reason.REVIEW_UNAVAILABLE):
        said = (
            line.removeprefix("remote:").strip() for line in detail.get("output", "").split("\n")
        )
        if first := next((line for line in said if re.search(r"\w", line)), None):
            return f"{text.removesuffix('.')}: {first[:200]}"
    return text


@dataclass(frozen=True)
class TaskNeeds:
    """What one live task needs from the operator."""

    store: Store
    config: Config | None
    task: Task
    last: Submission | None

    def _item(self, kind: str, text: str, command: str | None, read: str | None = None) -> Json:
        reading = read and f"coordinatord {read} {self._word}"
        return item(kind, text, command, self.task.name, reading)

    @property
    def _word(self) -> str:
        return shlex.quote(self.task.name)

    @property
    def _has_agent(self) -> bool:
        agent = self.task.agent
        return bool(agent and agent.pid and not agent.ended)

    def _repair_command(self) -> str:
        has_writer = self.config and self.config.roles.writer
        return f"coordinatord repair {self._word}" if has_writer else resume_command(self.task)

    def wait(self, wait: Wait) -> Json:
        pid = self.task.agent.pid if self.task.agent else None
        step = f"Answer it in its terminal{f' (pid {pid})' if pid else ''}."
        command = _command_to_reach(wait.pane) if wait.pane else step
        return self._item("waiting", describe_wait(wait), command) | {"since": wait.since}

    def outcome(self) -> Json | None:
        """Return the item for a failed attempt, or for its last submission."""
        last, failure = self.last, self.task.plan_failure
        if failure and not (last and last.state.is_open):
            text = f"Failed at the {failure.stage} stage. {failure.message}"
            if last and last.reason and last.reason.stage == failure.stage:
                text = f"Its writer gave up. {cause_of(last)}"
            return self._item("failed", text, resume_command(self.task), "show")
        if not last:
            return None
        if last.state is State.HELD:
            return self._held(last)
        if last.state is State.REJECTED:
            return self._rejected(last)
        if suspicion := last.detail.get("suspicion"):
            command = f"coordinatord show {self._word} --follow"
            return self._item("suspected", f"It will be run again: {suspicion}", command)
        return None

    def _rejected(self, last: Submission) -> Json:
        if self._has_agent:
            return self._item("rejected", cause_of(last), f"coordinatord show {self._word}")
        if last.reason is Reason.NOTHING_TO_LAND:
            return self._item("rejected", cause_of(last), f"agents-shim finish {self._word}")
        return self._item("rejected", cause_of(last), self._repair_command(), "show")

    def _held(self, last: Submission) -> Json | None:
        text = cause_of(last)
        if last.detail.get("reasons") == [Reason.FOREIGN_COMMITS]:
            if awaited_task(self.store, last) or follows_queued_work(self.store, last):
                return None
            text = f"{self._why_borrowed_work_waits(last) or text} Approving it lands those too."
        elif self.config and self.config.all_gates and last.reason is not Reason.SILENCES_TESTS:
            text += f" {last.detail.get('gates', 'The gates have not run on it yet.')}"
        is_for_review = last.reason and last.reason.stage is Stage.REVIEW
        return self._item("held", text, approval_command(last), "show" if is_for_review else "diff")

    def _why_borrowed_work_waits(self, held: Submission) -> str | None:
        if not (id := next((each.task_id for each in held.borrowed), None)):
            return None
        lender, last = self.store.tasks[id], self.store.submissions.last_of_task(id)
        if last and last.state in (State.REJECTED, State.CANCELLED) and not lender.finished:
            fate = f"was {last.state}"
        elif lender.finished:
            fate = "was finished without landing them"
        else:
            return None
        return f"It carries commits of {lender.name}, which {fate}."

    def vanished(self) -> Json | None:
        if os.path.exists(os.path.join(self.task.path, ".git")):
            return None
        return self._item("vanished", "Its worktree is gone.", f"agents-shim start {self._word}")

    def ended_without_submitting(self) -> Json:
        text = "Its agent has ended, and submitted nothing."
        return self._item("abandoned", text, resume_command(self.task))

    def stranded(self, unsubmitted: frozenset[str], uncommitted: frozenset[str]) -> Json | None:
        """Return the item for the work that an agent which has ended left behind."""
        if uncommitted:
            text = (
                f"Its agent has ended, leaving uncommitted work in {some(sorted(uncommitted), 3)}."
            )
            return self._item("abandoned", text, resume_command(self.task))
        if not unsubmitted:
            return None
        text = (
            f"Its agent has ended without submitting its commits to {some(sorted(unsubmitted), 3)}."
        )
        command = f"agents-shim exec {self._word} -- agents-shim submit"
        return self._item("abandoned", text, command, "diff")
