"""Gates held submissions while the queue is idle, so that the operator reads only green work."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import anyio

from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing import messages
from coordinatord.landing.candidates.candidate import Candidate
from coordinatord.landing.change import read_work
from coordinatord.landing.queue import Queue
from coordinatord.landing.state import QueueState
from coordinatord.landing.submissions import Submissions
from coordinatord.landing.verdicts import Failing
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason, Refusal, State
from coordinatord.store.records import Submission
from coordinatord.system.waiting import first_of
from coordinatord.worklog.log import WorkLog

# Work often comes in bursts, and a run that is stopped at once would be wasted.
IDLE_SECONDS = 2.0
# With one run in ten flaky, this wrongs fewer than one good submission in a thousand.
RERUNS_TO_BLAME = 2
_NEVER_GATED = {
    Reason.FOREIGN_COMMITS,  # A failure could be the other work's.
    Reason.SILENCES_TESTS,  # The gates have already run.
    Reason.KNOWN_SECRET,  # A gate may print it, or send it to a forge.
    Reason.LARGE_FILE,
}


@dataclass
class HeldWork:
    """Owns the one gate run of each held submission, and rejects those that are at fault."""

    room: CleanRoom
    store: Store
    log: WorkLog
    state: QueueState
    submissions: Submissions
    queue: Queue

    async def keep_gating(self) -> None:
        while True:
            # Every change of a submission or of the queue comes with an entry in the log.
            while not (held := self._next()):
                await self.log.appended.wait()
            await first_of(partial(self._gate, held), partial(self._until_unwanted, held))

    def _next(self) -> Submission | None:
        table = self.store.submissions
        if table.count_in_state(State.QUEUED) or self.state.is_paused:
            return None
        if not self.queue.home.settings.config.all_gates:
            return None
        for held in table.in_state(State.HELD):
            if "gates" not in held.detail and _NEVER_GATED.isdisjoint(
                held.detail.get("reasons", [held.reason])
            ):
                return held
        return None

    async def _until_unwanted(self, held: Submission) -> None:
        while self._next() == held:
            await self.log.appended.wait()

    async def _gate(self, held: Submission) -> None:
        await anyio.sleep(IDLE_SECONDS)
        await self.room.tip.refresh()
        tip = self.room.tip.commit
        result = await self._judge(held, tip)
        if isinstance(result, str):
            self.submissions.note_gated_while_held(held, result)
        elif self.room.tip.commit == tip:
            self.submissions.reject_held(held, result)

    async def _judge(self, held: Submission, tip: str) -> str | Refusal:
        """Blame needs the usual three facts: red with it, green without it, and red again."""
        work = await read_work(self.room, self.store.tasks[held.task_id], held, tip)
        failed_before, reruns = None, 0
        while True:
            built, verdict = await self.queue.check(work)
            if isinstance(built, Refusal):
                return built
            if not isinstance(built, Candidate):
                cause, _, _ = built.message.partition("\n")
                return f"It could not be gated: {cause}"
            if not verdict.failed:
                skips_ci = built.is_private and built.change.config.ci_gate
                return "CI runs on it once it is approved." if skips_ci else "The gates pass."
            if verdict.how is Failing.UNANSWERED:
                return "CI gave no verdict on it."
            failure = messages.gate_failed(verdict, resolved=built.change.resolved)
            if verdict.how is Failing.SILENCED:
                return failure.message
            if failed_before == verdict.failed:
                if (reruns := reruns + 1) == RERUNS_TO_BLAME:
                    return failure
                continue
            if failed_before:
                return f"The gates fail, each time at another step: {failure.message}"
            if (await self.queue.control(verdict.failed)).failed:
                return f"The gates fail, but also on the target itself: {failure.message}"
            failed_before = verdict.failed
