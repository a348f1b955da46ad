"""Why an attempt did not land, and what the runner can tell from that."""

from __future__ import annotations

import re
from dataclasses import dataclass

from agents_shim.protocol import Json
from agents_shim.rendering import say
from agents_shim.text import redact
from coordinatord.git.commands import Git
from coordinatord.models.prompts import ending_of
from coordinatord.store.outcomes import Reason

QUESTION_CHARACTERS = 2000
_QUESTION_MARK = re.compile(r"""[?\u061f][*_"')]*(\s|\Z)|\uff1f""")


@dataclass(frozen=True)
class Setback:
    """Why an attempt did not land. `facts` is the text that the writer gets for its next try."""

    stage: str
    reason: str
    message: str
    facts: str = ""
    files: tuple[str, ...] = ()
    output: str = ""
    submission: int | None = None

    @classmethod
    def of_rejection(cls, answer: Json) -> Setback:
        reason, files = answer["reason"], tuple(answer.get("files", ()))
        output = "\n".join(answer.get("lines", ())) or answer.get("output", "")
        stage = Reason(reason).stage
        return cls(stage, reason, answer["message"], say(answer), files, output, answer["id"])

    def describe(self, ending: str = "") -> str:
        """Return the message and `ending` on the first line, with any command output below."""
        headline = f"{self.message} {ending}".strip()
        return f"{headline}\n{self.output}".rstrip()

    def shows_no_work_since(self, last: Setback | None) -> bool:
        """Say whether the writer handed in nothing new. Uncommitted files get one reminder."""
        if self.submission:
            return bool(last and last.submission == self.submission)
        if self.reason == "dirty":
            return bool(last and last.reason == "dirty")
        return self.reason == "nothing_to_land"

    async def is_lost_race(self, git: Git, tip_before: str, tip: str) -> bool:
        """Say whether it conflicts with work that landed after the attempt had begun.

        A failed gate names files only if a conflict in them was merged automatically.
        """
        may_be_race = self.reason == Reason.CONFLICT or (
            self.reason == Reason.GATE_FAILED and self.files
        )
        if not may_be_race or tip == tip_before:
            return False
        asked = ("--literal-pathspecs", "diff-tree", "-r", "--quiet", tip_before, tip)
        return not (await git.run(*asked, "--", *self.files[:100], check=False)).ok


def closing_question(answer: str) -> str | None:
    """Return the question that ends a writer's answer. A list of choices may follow it."""
    paragraphs = re.split(r"\n\s*\n", answer.strip())[-2:]
    for start, paragraph in enumerate(paragraphs):
        if _QUESTION_MARK.search(paragraph):
            return ending_of(redact("\n".join(paragraphs[start:])), QUESTION_CHARACTERS)
    return None
