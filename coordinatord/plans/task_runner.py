"""Takes one task from its start to its outcome."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from agents_shim.protocol import Error, Json
from agents_shim.rendering import explain, say
from coordinatord.git.commands import Git
from coordinatord.models.clients.base import Reply
from coordinatord.models.prompts import start_of
from coordinatord.plans import brief
from coordinatord.plans.budget import Budget
from coordinatord.plans.plan_file import PlannedTask
from coordinatord.plans.run_state import RunState
from coordinatord.plans.setbacks import Setback, closing_question
from coordinatord.plans.writer import Writer
from coordinatord.store.outcomes import Stage
from coordinatord.system.failures import as_error
from coordinatord.system.waiting import Backoff

CONTEXT_SECONDS = 120.0
WAIT_STEP_SECONDS = 30.0
MAX_BACKOFF_SECONDS = 900.0
DIFF_CHARACTERS = 20_000
# A task is stuck after this many gate failures with identical output, even if its files changed.
MAX_IDENTICAL_FAILURES = 3
# Each lost race means that another task landed, so a larger plan may lose one for each task.
MAX_LOST_RACES = 20
_CONTINUE_FEEDBACK = {
    "SETBACK": "You were interrupted. See what is already done, and go on from there."
}


class TaskRunner:
    """Owns one task's attempts: it calls the writer, submits the work, and retries on failure."""

    def __init__(
        self, state: RunState, step: PlannedTask, budget: Budget, rejection: Json | None = None
    ) -> None:
        """With a `rejection`, the task is another agent's, and the first attempt repairs it."""
        self.step = step
        self._rejection = rejection
        self._state = state
        self._budget = budget
        self._connection = state.connection
        self.row = state.rows[step.name]
        self._writer = Writer(state, self.row, budget)
        self._task: Json = {}
        self._opening: dict[str, str] = {}
        self._setbacks: list[tuple[Setback, object]] = []
        self._advised = self._has_slot = False
        self._judging_cost: float | None = None
        self._tip = ""
        """The target's tip, when the daemon was last asked."""

    def show(self, stage: str, message: str = "") -> None:
        if (stage, message) != (self.row.stage, self.row.message):
            self.row.stage, self.row.message = stage, message
            self._state.on_change(self.row)

    def end(self, outcome: str, message: str, reason: str | None = None) -> None:
        self.row.outcome, self.row.reason, self.row.message = outcome, reason, message
        self._state.on_change(self.row)

    async def fail(self, stage: str, reason: str, message: str) -> None:
        self.row.stage = stage
        self.end("failed", message, reason)
        with suppress(Error):  # The task may have failed because the daemon is unreachable.
            await self._connection.record(
                "plan_failure", name=self.step.name, stage=stage, message=message
            )

    async def fetch_history(self) -> Json:
        """Ask the daemon for the task's history, and charge new review and advice costs to it."""
        step = self.step
        history = await self._connection.call("plan_task", name=step.name, spec=step.full_spec)
        self._tip = history["tip"]
        before, self._judging_cost = self._judging_cost, history["judging_cost"]
        # The first answer holds only what earlier runs have spent.
        if before is not None and history["judging_cost"] > before:
            self._writer.spend("dollars", history["judging_cost"] - before)
        return history

    def landed(self, submission: Json, message: str | None = None) -> None:
        row = self.row
        row.commit, row.review, row.stage = submission["commit"], submission["review"], "done"
        row.ticket = ", ".join(submission["tickets"]) or row.ticket
        self.end("landed", message or submission["message"])

    async def run(self, before: Sequence[TaskRunner]) -> None:
        try:
            await self._work(before)
        except (Error, OSError) as failure:
            error = as_error(failure)
            await self.fail(self.row.stage, error.code, f"{error.message} {error.next}")
        finally:
            self._release_slot()

    async def _acquire_slot(self) -> None:
        if not self._has_slot:
            await self._state.slots.acquire()
            self._has_slot = True

    def _release_slot(self) -> None:
        """A task in the queue needs no writer, so another may have its slot."""
        if self._has_slot:
            self._state.slots.release()
            self._has_slot = False

    async def _work(self, before: Sequence[TaskRunner]) -> None:
        await self._acquire_slot()
        if spent := self._state.budget.exhausted():
            self.end("skipped", spent, "limit")
            return
        if self._rejection and not await self._is_still_abandoned(self._rejection):
            self.end("skipped", "Someone else took it up while it waited for a writer.", "busy")
            return
        history = await self._start(before)
        setback, feedback = None, _CONTINUE_FEEDBACK if history["begun"] else {}
        if self._rejection:
            setback = Setback.of_rejection(self._rejection)
        elif history["begun"] and (not history["cut_short"] or await self._current_submission()):
            setback = await self._submit_and_wait(rerun=True)
        while not self.row.outcome:
            if setback:
                feedback = await self._prepare_retry(setback)
            if not self.row.outcome:
                tip_before = (await self.fetch_history())["tip"]
                if setback := await self._attempt(feedback, setback):
                    await self._forgive_lost_race(setback, tip_before)

    async def _is_still_abandoned(self, rejection: Json) -> bool:
        history = await self.fetch_history()
        is_unchanged = history["begun"] and history["submission"] == rejection["id"]
        return bool(is_unchanged and history["agent"] in (None, os.getpid()))

    async def _forgive_lost_race(self, setback: Setback, tip_before: str) -> None:
        """Give the attempt back if the writer could not have known of the conflict."""
        if self.row.lost_races >= max(MAX_LOST_RACES, len(self._state.rows)):
            return
        # A gate's failure after a settled conflict may well be the writer's own.
        if setback.stage == Stage.GATE and self.row.lost_races:
            return
        if await setback.is_lost_race(Git(Path(self._task["path"])), tip_before, self._tip):
            self.row.lost_races += 1
            self._writer.spend("attempts", -1)

    async def _start(self, before: Sequence[TaskRunner]) -> Json:
        self.show("start")
        step, files = self.step, []
        history = await self.fetch_history()
        if (pid := history["agent"]) and pid != os.getpid():
            text = f"Another agent (pid {pid}) is working on a task of this name."
            raise Error("busy", text, "Let it end, or rename the task.")
        self._writer.resume_session(history["call"])
        if self._rejection:
            self._writer.adopt_conversation(history["conversation"])
        series = None if history["landed"] else step.ticket
        task = await self._connection.call(
            "start", name=step.name, series=series, spec=step.full_spec
        )
        self._task, self.row.path, self.row.ticket = task, task["path"], task["ticket"]
        await self._writer.attach(task)
        try:
            with anyio.fail_after(CONTEXT_SECONDS):
                files = (
                    await self._call_in_worktree("context", query=f"{step.name}\n{step.spec}")
                )["lines"]
        except (Error, TimeoutError):
            self.show("start", "The search for relevant files failed, so the brief lists none.")
        histories = {runner.step.name: await runner.fetch_history() for runner in before}
        self._opening = brief.opening(step, task, files, histories)
        return history

    async def _call_in_worktree(self, op: str, /, **args: object) -> Json:
        return await self._connection.call(op, self._task["path"], **args)

    async def _attempt(self, feedback: dict[str, str], last: Setback | None) -> Setback | None:
        """Run the writer, then submit its work.

        A call is repeated, and does not count as an attempt, if it stops at a rate limit, an outage
        or its share of the run's budget, or if its conversation cannot be resumed.
        """
        backoff = Backoff(2.0)
        while True:
            await self._acquire_slot()
            if spent := self._budget.exhausted() or self._state.budget.exhausted():
                last = last or Setback("write", "limit", "")
                await self.fail(last.stage, last.reason, last.describe(spent))
                return None
            self._writer.spend("attempts", 1)
            self.show("write", f"Attempt {self.row.attempts}.")
            reply = await self._writer.call(self._task, self._opening, feedback)
            if not await self._reattach():
                return None
            if not (reply.must_wait or self._writer.used_run_share or self._writer.lost_session):
                break
            self._writer.spend("attempts", -1)
            feedback = feedback or _CONTINUE_FEEDBACK
            if reply.must_wait:
                delay = backoff.next(MAX_BACKOFF_SECONDS)
                self.show("write", f"The writer {reply.ending}; trying again in {delay:.0f} s.")
                await anyio.sleep(delay)
        # A writer that was stopped early may have left half-done work, unless it had submitted.
        if not reply.stop or await self._current_submission(("queued", "held", "landed")):
            setback = await self._submit_and_wait()
            is_idle = setback and setback.shows_no_work_since(last)
            if is_idle and (question := closing_question(reply.text)):
                self.row.question = question
                await self.fail("write", "question", f"The writer asked a question.\n{question}")
                return None
            return setback
        # A custom command may exit with an error after good work, so submit its commits anyway.
        if reply.stop == "crash" and self._writer.profile.command:
            setback = await self._submit_and_wait()
            if not setback or setback.stage != "submit":
                return setback
        return await self._setback_from_early_stop(reply)

    async def _reattach(self) -> bool:
        """Attach the runner to the task again. Return False if the writer has finished the task."""
        if (history := await self.fetch_history())["live"]:
            if not history["begun"]:  # Reviewers must get the plan's spec, not the writer's own.
                await self._connection.call("start", name=self.step.name, spec=self.step.full_spec)
            await self._writer.attach(self._task)
            return True
        self.row.path = None
        if history["landed"]:
            self.landed(history["landed"])
        else:
            await self.fail("write", "finished", "The task was finished before anything landed.")
        return False

    async def _setback_from_early_stop(self, reply: Reply) -> Setback:
        message = f"The writer {reply.ending}."
        facts = say({"message": f"{message} Go on from there.", "output": reply.output})
        setback = Setback("write", f"writer_{reply.stop}", message, facts, output=reply.output)
        if reply.stop in ("loop", "missing"):
            await self.fail("write", setback.reason, setback.describe())
        return setback

    async def _current_submission(self, states: tuple[str, ...] | None = None) -> Json | None:
        """Return the last submission, if the worktree has not changed since it was submitted."""
        status = await self._call_in_worktree("task_status", warns=False)
        last: Json | None = status["submission"]
        if last and last["submitted_commit"] == status["commit"] and not status["uncommitted"]:
            return last if not states or last["state"] in states else None
        return None

    async def _submit_and_wait(self, rerun: bool = False) -> Setback | None:
        """Submit the work unless it is already submitted, and wait for the outcome."""
        self._release_slot()
        self.show("submit")
        reusable_states: tuple[str, ...] = ("queued", "held")
        # A new run submits rejected work again, since a gate or reviewer may have been repaired.
        if not rerun:
            reusable_states += ("rejected", "cancelled")
        try:
            answer = await self._current_submission(
                reusable_states
            ) or await self._call_in_worktree("submit")
        except Error as error:
            if error.code not in (
                "dirty",
                "message_refused",
                "nothing_to_land",
                "rewritten_history",
            ):
                raise
            is_empty = error.code == "nothing_to_land"
            if not is_empty or not (answer := (await self.fetch_history())["landed"]):
                return Setback("submit", error.code, error.message, explain(error))
        while answer["state"] == "queued":
            self.show("queue", answer["message"])
            answer = await self._call_in_worktree(
                "wait", submission=answer["id"], timeout=WAIT_STEP_SECONDS
            )
        await self.fetch_history()
        self.row.review, reason = answer["review"], answer["reason"]
        if answer["state"] == "landed":
            self.landed(answer)
            with suppress(Error):  # If the worktree is in use, `gc` removes it later.
                await self._connection.call("finish", name=self.step.name, pid=os.getpid())
                self.row.path = None
        elif answer["state"] == "held":
            self.row.stage = "queue"
            self.end("held", answer["message"], reason)
        elif answer["state"] == "cancelled":
            await self.fail("queue", "cancelled", answer["message"])
        else:
            return Setback.of_rejection(answer)
        return None

    async def _prepare_retry(self, setback: Setback) -> dict[str, str]:
        """Collect feedback for the next attempt, or fail the task if it makes no progress."""
        git, status = (
            Git(Path(self._task["path"])),
            await self._call_in_worktree("task_status", warns=False),
        )
        work = await git.resolve("HEAD^{tree}"), await git.text("diff-index", "-p", "HEAD")
        fingerprint = hash((work, *status["uncommitted"]))
        earlier = [
            (old, old_fingerprint)
            for old, old_fingerprint in self._setbacks
            if old.reason == setback.reason
        ]
        self._setbacks.append((setback, fingerprint))
        self.show(setback.stage, setback.message)
        stuck = any(old_fingerprint == fingerprint for _, old_fingerprint in earlier)
        repeats = sum(old.output == setback.output for old, _ in earlier if old.stage == "gate")
        stuck |= repeats + 1 >= MAX_IDENTICAL_FAILURES
        feedback = {"SETBACK": setback.facts}
        if setback.stage in ("write", "submit"):
            verdicts = (
                old for old, _ in reversed(self._setbacks) if old.stage not in ("write", "submit")
            )
            feedback["EARLIER SETBACK"] = next((each.facts for each in verdicts), "")
        if setback.reason == "conflict":
            feedback["WHAT THE TARGET CHANGED"] = await self._target_diff(git, setback)
        if self._budget.exhausted() or self._state.budget.exhausted():
            return feedback
        if (earlier or setback.reason == "conflict") and not (stuck and self._advised):
            feedback["ADVICE"] = await self._advice(setback, feedback, bool(earlier))
            self._advised |= bool(earlier)
        if stuck and not feedback.get("ADVICE"):
            message = setback.describe("It failed in the same way again, with no progress.")
            await self.fail(setback.stage, setback.reason, message)
        return feedback

    async def _target_diff(self, git: Git, setback: Setback) -> str:
        tip = (await self.fetch_history())["tip"]
        patch = await git.run(
            *("--literal-pathspecs", "diff", "--no-ext-diff", "--no-color", f"HEAD...{tip}"),
            *("--", *setback.files[:100]),
            check=False,
        )
        return start_of(patch.stdout.decode(errors="replace"), DIFF_CHARACTERS)

    async def _advice(self, setback: Setback, feedback: dict[str, str], again: bool) -> str:
        failed = "failed again" if again else "failed"
        lead = f"This task has {failed}. What should its writer do?"
        question = start_of("\n\n".join([lead, *feedback.values()]), 2 * DIFF_CHARACTERS)
        # File names that are not UTF-8 cannot go into a request.
        question = question.encode(errors="replace").decode()
        try:
            answer = await self._call_in_worktree("ask", question=question, topic=setback.reason)
        except Error as error:
            self.show(setback.stage, f"No advice: {error.message}")
            return ""
        await self.fetch_history()
        return answer["advice"] or ""
