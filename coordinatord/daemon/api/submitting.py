"""How an agent hands its work to the queue, and learns what became of it."""

from __future__ import annotations

import anyio
from msgspec.structs import replace

from agents_shim.protocol import REFUSED, UNDECIDED, WAIT_SECONDS, Error, Json
from agents_shim.text import redact
from coordinatord.daemon.api.base import Call, Count, Prose, Timeout, operation
from coordinatord.daemon.wiring import Parts
from coordinatord.landing import messages
from coordinatord.landing.candidates.candidate import Candidate
from coordinatord.landing.verdicts import Failing, Verdict
from coordinatord.store.outcomes import Reason, Refusal
from coordinatord.system.layout import submission_ref
from coordinatord.tasks import commit_message
from coordinatord.views.answers import outcome


@operation("submit")
async def submit(call: Call, message: Prose | None = None) -> Json:
    daemon, task = call.daemon, call.task
    if task.read_only:
        raise Error(
            "read_only",
            f"{task.name} is read-only: it can give evidence but not submit.",
            "Start another task for the change.",
        )
    async with daemon.tasks.locks[task.name]:
        work, merged = await daemon.handover.collect(task, "agents-shim submit")
        checkout, is_squash = daemon.tasks.checkout(task), daemon.config.queue.strategy == "squash"
        if message is not None:
            message = await commit_message.check_given(checkout, redact(message))
        elif is_squash and merged and not daemon.submissions.earlier_message(work.submission):
            await commit_message.check_default(checkout, work, merged)
        draft = replace(work.submission, commit_message=message)
        await daemon.home.operator_git.run("update-ref", submission_ref(work.commit), work.commit)

        def enqueue() -> Json:
            submission = daemon.submissions.submit(
                draft, [each.id for each in (merged or work).commits]
            )
            # Make sure of the tip before any gate run is spent on it.
            if not daemon.state.is_paused:
                daemon.tip.request_refresh()
            return _with_queue(daemon, outcome(submission)) | {"exit": 0}

        return await call.once(enqueue)


@operation("wait", waits=True)
async def wait(
    call: Call,
    timeout: Timeout = WAIT_SECONDS,
    submission: Count | None = None,
    known_suspicion: Prose | None = None,
) -> Json:
    """With `known_suspicion`, also answer as soon as the submission has any other suspicion."""
    table, task = call.daemon.store.submissions, call.task
    found = table.get(submission) if submission else table.last_of_task(task.id)
    if not found or found.task_id != task.id:
        raise Error(
            "not_submitted", "This task has submitted nothing.", "agents-shim submit --wait"
        )
    found = await call.daemon.submissions.wait(found.id, timeout, known_suspicion)
    call.daemon.submissions.mark_seen(found)
    return _with_queue(call.daemon, outcome(found))


def _with_queue(daemon: Parts, answer: Json) -> Json:
    """Tell an agent why its submission is not moving, if the queue is not running."""
    queue = daemon.queue.describe()
    if answer["state"] == "queued" and queue["request_waits_for"] and not queue["reason"]:
        waiting = f"The pull request {queue['request']} waits for {queue['request_waits_for']}."
        return answer | {"queue": queue, "message": f"{answer['message']} {waiting}"}
    if answer["state"] != "queued" or queue["state"] == "running":
        return answer
    cause, _, output = (queue["reason"] or "").partition("\n")
    message = f"{answer['message']} The queue is {queue['state']}. {cause}".rstrip()
    return answer | {
        "queue": queue,
        "message": message,
        "output": output or answer.get("output", ""),
    }


@operation("check", waits=True)
async def check(call: Call, timeout: Timeout = WAIT_SECONDS) -> Json:
    daemon, task = call.daemon, call.task
    work, _ = await daemon.handover.collect(task, "agents-shim check")
    answer = {"task": task.name, "commit": work.commit, "reason": None}
    with anyio.move_on_after(timeout):
        await daemon.tip.refresh()
        built, verdict = await daemon.queue.check(work)
        if isinstance(built, Candidate):
            return answer | _describe_run(daemon, built, verdict)
        return answer | (
            _failed(built) if isinstance(built, Refusal) else _undecided(built.message)
        )
    return answer | _undecided("The gates did not end within the timeout.")


def _describe_run(daemon: Parts, candidate: Candidate, verdict: Verdict) -> Json:
    concerns = [concern.message for concern in candidate.concerns]
    if candidate.is_private and daemon.config.ci_gate:
        concerns[-1] += " CI runs on it only once it is approved."
    if verdict.how is Failing.UNANSWERED:
        return _undecided(verdict.output)
    if verdict.failed and verdict.how is Failing.SILENCED:
        concerns.append(messages.gate_failed(verdict).message)
    elif verdict.failed:
        if cause := daemon.queue.red_cause:
            return _undecided(cause.message)
        return _failed(messages.gate_failed(verdict, resolved=candidate.change.resolved))
    return {
        "state": "passed",
        "message": "The gates pass on what would land.",
        "lines": [
            *candidate.landing.notes,
            *(f"It will be held for the operator. {text}" for text in concerns),
        ],
        "next": "agents-shim submit --wait",
    }


def _failed(refusal: Refusal) -> Json:
    answer = {
        "state": "failed",
        "reason": refusal.reason,
        "message": refusal.message,
        **refusal.detail,
    }
    if refusal.reason is Reason.GATE_FAILED:
        answer["lines"] = ["One run does not show whose fault this is; a submission would."]
    return answer | {"exit": REFUSED}


def _undecided(why: str) -> Json:
    cause, _, output = why.partition("\n")
    return {
        "state": "undecided",
        "message": f"Your work could not be checked. {cause}",
        "output": output,
        "next": "agents-shim check",
        "exit": UNDECIDED,
    }
