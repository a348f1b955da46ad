"""Takes one task from its start to its outcome."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agents_shim.protocol import Error, Json
from agents_shim.rendering import explain, say
from coordinatord.git.commands import Git
from coordinatord.models.clients.base import Reply
from coordinatord.models.prompts import start_of
from coordinatord.plans import brief
from coordinatord.plans.budget import Budget
from coordinatord.plans.plan_file import Step
from coordinatord.plans.run_state import RunState
from coordinatord.plans.writer import Writer
from coordinatord.store.outcomes import as_error
from coordinatord.system.waiting import Backoff
from coordinatord.views.stages import stage_of

CONTEXT_SECONDS = 120.0
LOOK_SECONDS = 30.0
LONGEST_REST_SECONDS = 900.0
RIVAL_CHARACTERS = 20_000
# The same failure, word for word, is no progress however much the files change.
SAME_WORDS = 3
_GO_ON = {"SETBACK": "You were interrupted. See what is already done, and go on from there."}


@dataclass(frozen=True)
class Setback:
    stage: str
    reason: str
    message: str
    facts: str = ""
    files: tuple[str, ...] = ()
    output: str = ""

    def told(self, ending: str = "") -> str:
        """Our sentences on the first line, and others' words below."""
        return f"{f'{self.message} {ending}'.strip()}\n{self.output}".rstrip()


class TaskRunner:
    def __init__(self, state: RunState, step: Step, budget: Budget) -> None:
        self._state, self.step, self._budget, self._connection = (
            state,
            step,
            budget,
            state.connection,
        )
        self.row = state.rows[step.name]
        self._writer = Writer(state, self.row, budget)
        self._task: Json = {}
        self._opening: dict[str, str] = {}
        self._setbacks: list[tuple[Setback, object]] = []
        self._advised = self._seated = False
        self._judging_cost = 0.0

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
        with suppress(Error):  # The daemon's absence may be the very cause.
            await self._connection.record(
                "plan_failure", name=self.step.name, stage=stage, message=message
            )

    async def past(self) -> Json:
        step, began = self.step, self._state.began
        past = await self._connection.call(
            "plan_task", name=step.name, spec=step.full_spec, since=began
        )
        if extra := past["judging_cost"] - self._judging_cost:
            self._judging_cost = past["judging_cost"]
            self._writer.spend("dollars", extra)
        return past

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
            self._stand()

    async def _sit(self) -> None:
        if not self._seated:
            await self._state.slots.acquire()
            self._seated = True

    def _stand(self) -> None:
        """A task in the queue needs no writer, so another may have its slot."""
        if self._seated:
            self._state.slots.release()
            self._seated = False

    async def _work(self, before: Sequence[TaskRunner]) -> None:
        await self._sit()
        if spent := self._state.budget.exhausted():
            self.end("skipped", spent, "limit")
            return
        past = await self._start(before)
        setback, news = None, _GO_ON if past["begun"] else {}
        if past["begun"] and (not past["cut_short"] or await self._handed_in()):
            setback = await self._settle(rerun=True)
        while not self.row.outcome:
            if setback:
                news = await self._react(setback)
            if not self.row.outcome:
                setback = await self._attempt(news, setback)

    async def _start(self, before: Sequence[TaskRunner]) -> Json:
        self.show("start")
        step, files = self.step, []
        if (past := await self.past())["live"] and (pid := past["agent"]):
            text = f"Another agent (pid {pid}) is working on a task of this name."
            raise Error("busy", text, "Let it end, or rename the task.")
        self._writer.recall(past["call"])
        series = None if past["landed"] else step.ticket
        task = await self._connection.call(
            "start", name=step.name, series=series, spec=step.full_spec
        )
        self._task, self.row.path, self.row.ticket = task, task["path"], task["ticket"]
        try:
            with anyio.fail_after(CONTEXT_SECONDS):
                files = (await self._ask("context", query=f"{step.name}\n{step.spec}"))["lines"]
        except (Error, TimeoutError):
            self.show("start", "The search for relevant files failed, so the brief lists none.")
        pasts = {job.step.name: await job.past() for job in before}
        self._opening = brief.opening(step, task, files, pasts)
        return past

    async def _ask(self, op: str, /, **args: object) -> Json:
        return await self._connection.call(op, self._task["path"], **args)

    async def _attempt(self, news: dict[str, str], last: Setback | None) -> Setback | None:
        """Let the writer work until it ends. Only a cause of its own uses up the attempt."""
        rests = Backoff(2.0)
        while True:
            await self._sit()
            if spent := self._budget.exhausted() or self._state.budget.exhausted():
                last = last or Setback("write", "limit", "")
                await self.fail(last.stage, last.reason, last.told(spent))
                return None
            self._writer.spend("attempts", 1)
            self.show("write", f"Attempt {self.row.attempts}.")
            reply = await self._writer.call(self._task, self._opening, news)
            if not await self._take_back():
                return None
            if reply.stop != "rate_limit" and not self._writer.rationed:
                break
            self._writer.spend("attempts", -1)
            news = news or _GO_ON
            if reply.stop == "rate_limit":
                rest = rests.next(LONGEST_REST_SECONDS)
                self.show("write", f"Rate limited; trying again in {rest:.0f} s.")
                await anyio.sleep(rest)
        # Work that was cut short may be half done, unless the writer itself handed it in.
        if not reply.stop or await self._handed_in(("queued", "held", "landed")):
            return await self._settle()
        # A command's exit status is only its own word, so its commits are still submitted.
        if reply.stop == "crash" and self._writer.profile.command:
            setback = await self._settle()
            if not setback or setback.stage != "submit":
                return setback
        return await self._cut_short(reply)

    async def _take_back(self) -> bool:
        """Return whether there is still a task, since its writer may have finished it."""
        if (past := await self.past())["live"]:
            if not past["begun"]:  # Reviewers must get the plan's spec, not the writer's own.
                await self._connection.call("start", name=self.step.name, spec=self.step.full_spec)
            await self._writer.attach(self._task)
            return True
        self.row.path = None
        if past["landed"]:
            self.landed(past["landed"])
        else:
            await self.fail("write", "finished", "The task was finished before anything landed.")
        return False

    async def _cut_short(self, reply: Reply) -> Setback:
        message = f"The writer {reply.ending}."
        facts = say({"message": f"{message} Go on from there.", "output": reply.output})
        setback = Setback("write", f"writer_{reply.stop}", message, facts, output=reply.output)
        if reply.stop in ("loop", "missing"):
            await self.fail("write", setback.reason, setback.told())
        return setback

    async def _handed_in(self, states: tuple[str, ...] | None = None) -> Json | None:
        """Return the last submission, if it is all that the worktree holds."""
        status = await self._ask("task_status")
        last: Json | None = status["submission"]
        if last and last["submitted_commit"] == status["commit"] and not status["uncommitted"]:
            return last if not states or last["state"] in states else None
        return None

    async def _settle(self, rerun: bool = False) -> Setback | None:
        """Submit, unless that is done, and take the outcome from the daemon."""
        self._stand()
        self.show("submit")
        # A gate or a reviewer may have been repaired since an earlier run.
        standing = ("queued", "held", *([] if rerun else ["rejected", "cancelled"]))
        try:
            answer = await self._handed_in(standing) or await self._ask("submit")
        except Error as error:
            if error.code not in ("dirty", "nothing_to_land"):
                raise
            if error.code == "dirty" or not (answer := (await self.past())["landed"]):
                return Setback("submit", error.code, error.message, explain(error))
        while answer["state"] == "queued":
            self.show("queue", answer["message"])
            answer = await self._ask("wait", submission=answer["id"], timeout=LOOK_SECONDS)
        await self.past()
        self.row.review, reason = answer["review"], answer["reason"]
        if answer["state"] == "landed":
            self.landed(answer)
            with suppress(Error):  # It is in use; `gc` removes it later.
                await self._connection.call("finish", name=self.step.name, pid=os.getpid())
                self.row.path = None
        elif answer["state"] == "held":
            self.row.stage = "queue"
            self.end("held", answer["message"], reason)
        elif answer["state"] == "cancelled":
            await self.fail("queue", "cancelled", "Its submission was cancelled.")
        else:
            stage, files = stage_of(reason), tuple(answer.get("files", ()))
            output = "\n".join(answer.get("lines", ())) or answer.get("output", "")
            return Setback(stage, reason, answer["message"], say(answer), files, output)
        return None

    async def _react(self, setback: Setback) -> dict[str, str]:
        """Gather what the writer should hear, or end a task that is getting nowhere."""
        git, status = Git(Path(self._task["path"])), await self._ask("task_status")
        work = await git.resolve("HEAD^{tree}"), await git.text("diff-index", "-p", "HEAD")
        state = hash((work, *status["uncommitted"]))
        earlier = [(s, w) for s, w in self._setbacks if s.reason == setback.reason]
        self._setbacks.append((setback, state))
        self.show(setback.stage, setback.message)
        stuck = any(w == state for _, w in earlier)
        echoes = sum(s.output == setback.output for s, _ in earlier if s.stage == "gate")
        stuck |= echoes + 1 >= SAME_WORDS
        news = {"SETBACK": setback.facts}
        if setback.stage in ("write", "submit"):
            verdicts = (s for s, _ in self._setbacks[::-1] if s.stage not in ("write", "submit"))
            news["EARLIER SETBACK"] = next((each.facts for each in verdicts), "")
        if setback.reason == "conflict":
            news["WHAT THE TARGET CHANGED"] = await self._rival(git, setback)
        if self._budget.exhausted() or self._state.budget.exhausted():
            return news
        if (earlier or setback.reason == "conflict") and not (stuck and self._advised):
            news["ADVICE"] = await self._advice(setback, news, bool(earlier))
            self._advised |= bool(earlier)
        if stuck and not news.get("ADVICE"):
            message = setback.told("It failed in the same way again, with no progress.")
            await self.fail(setback.stage, setback.reason, message)
        return news

    async def _rival(self, git: Git, setback: Setback) -> str:
        tip = (await self.past())["tip"]
        patch = await git.run(
            *("--literal-pathspecs", "diff", "--no-ext-diff", "--no-color", f"HEAD...{tip}"),
            *("--", *setback.files[:100]),
            check=False,
        )
        return start_of(patch.stdout.decode(errors="replace"), RIVAL_CHARACTERS)

    async def _advice(self, setback: Setback, news: dict[str, str], again: bool) -> str:
        lead = f"This task has failed{' again' * again}. What should its writer do?"
        question = start_of("\n\n".join([lead, *news.values()]), 2 * RIVAL_CHARACTERS)
        # File names that are not UTF-8 cannot go into a request.
        question = question.encode(errors="replace").decode()
        try:
            answer = await self._ask("ask", question=question, topic=setback.reason)
        except Error as error:
            self.show(setback.stage, f"No advice: {error.message}")
            return ""
        await self.past()
        return answer["advice"] or ""
