"""An agent's ways to a second opinion: an advisor's, or the operator's on a finding."""

from __future__ import annotations

import anyio

from agents_shim.protocol import USAGE, Error, Json
from coordinatord.daemon.api.base import Call, Count, Prose, Word, operation
from coordinatord.models import advice
from coordinatord.views.answers import outcome

# Within the time for which the shim waits for an answer.
ASK_SECONDS = 1800.0
_advising = anyio.CapacityLimiter(8)


@operation("ask", waits=True)
async def ask(call: Call, question: Prose, topic: Word | None = None) -> Json:
    daemon, task, config = call.daemon, call.task, call.daemon.config
    if not question.strip():
        raise Error("usage", "The question is empty.", "agents-shim ask --help", USAGE)
    names, notes = advice.advisors(config, topic), []
    if not names:
        notes.append("The operator can name `advisors` under [roles] in coordinator.toml.")
    elif topic and not advice.knows(config, names[0], topic):
        topics = sorted({each for name in names for each in config.agent(name).topics})
        notes.append(f"No advisor has that topic. Topics: {', '.join(topics) or 'none'}.")
    with anyio.move_on_after(ASK_SECONDS):
        async with _advising:
            checkout, tip = daemon.tasks.intact_checkout(task), daemon.tip.commit
            known = await advice.situation(task, checkout, tip) if names else {}
            for name in names:
                answer = await advice.ask(
                    config,
                    daemon.store,
                    daemon.log,
                    daemon.layout.checkout,
                    task,
                    name,
                    question,
                    known,
                )
                if answer["advice"]:
                    message = f"Advice from {name}, to weigh rather than obey:"
                    return answer | {"message": message, "lines": notes, "output": answer["advice"]}
                notes.append(answer["message"])
    return {
        "agent": None,
        "advice": None,
        "message": "No advisor answered.",
        "lines": notes,
        "next": "Go on with your own judgement.",
    }


@operation("dispute")
async def dispute(call: Call, finding: Count, reason: Prose) -> Json:
    daemon, task = call.daemon, call.task
    if not reason.strip():
        raise Error("usage", "A dispute needs a reason.", "agents-shim dispute --help", USAGE)
    return await call.once(lambda: outcome(daemon.submissions.dispute(task, finding, reason)))
