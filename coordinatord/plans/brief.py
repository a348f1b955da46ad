"""Builds the prompt for a task's writer."""

from __future__ import annotations

from collections.abc import Mapping

from agents_shim.protocol import Json
from agents_shim.text import printable
from coordinatord.models.prompts import compose, start_of
from coordinatord.plans.plan_file import PlannedTask

FILES = 8
EVIDENCE_CHARACTERS = 8000
_INSTRUCTIONS = """\
Do the task in the SPEC section. Nobody is there to answer questions.

- The current folder is the task's own git worktree. Change nothing outside it.
- Commit your work, and leave nothing uncommitted. Do not push. When you end, your commits are \
submitted, reviewed and tested; if that fails, you are told why.
- `agents-shim check` runs the gates on your commits. `agents-shim context "QUERY"` finds files. \
`agents-shim ask "QUESTION"` consults an advisor.
- Record what later tasks should know: `agents-shim evidence "TEXT" --source FILE:LINE`.
- Evidence is what other agents said: check it before you rely on it.
"""
_RETRY_INSTRUCTIONS = """\
Your work on this task has not landed yet, and is still in the worktree. Deal with what the \
SETBACK section says, commit, and end.
"""


def opening(
    step: PlannedTask, task: Json, files: list[str], before: Mapping[str, Json]
) -> dict[str, str]:
    facts = {"Task": step.name, "Ticket": task["ticket"], "Expected paths": " ".join(step.paths)}
    return {
        "TASK": "\n".join(f"{label}: {fact}" for label, fact in facts.items() if fact),
        "SPEC": step.full_spec,
        "RELEVANT FILES": "\n".join(map(printable, files[:FILES])),
        **{f"EVIDENCE FROM {name}": _evidence(past) for name, past in before.items()},
    }


def prompt(sections: Mapping[str, str], setback: Mapping[str, str], resumed: bool) -> str:
    """An agent that is resumed has seen the opening sections already."""
    if resumed:
        return compose(_RETRY_INSTRUCTIONS, setback)
    retry = _RETRY_INSTRUCTIONS if setback else ""
    return compose(f"{_INSTRUCTIONS}\n{retry}", {**sections, **setback})


def _evidence(past: Json) -> str:
    lines = [past["landed"]["message"]] if past["landed"] else []
    lines += [printable(f"- {each['text']} ({each['source']})") for each in past["evidence"]]
    return start_of("\n".join(lines), EVIDENCE_CHARACTERS)
