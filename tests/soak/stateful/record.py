"""What the agents and the operator did, meant and were told. The judge reads this."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

MARK = r"\bw[0-9]+\b"


def marks_in(text):
    return set(re.findall(MARK, text))


def marks_under(folder):
    files = (path for path in Path(folder).rglob("*") if ".git" not in path.parts)
    return marks_in("\n".join(path.read_text(errors="replace") for path in files if path.is_file()))


class Fault(Exception):
    """A broken promise. Two faults are of one kind if their `kind` is the same."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass
class Task:
    name: str
    path: Path
    own: set = field(default_factory=set)
    """The marks that it wrote, cherry-picked, or kept when it resolved a conflict."""
    removed: set = field(default_factory=set)
    """The marks that it took out on purpose."""
    dropped: set = field(default_factory=set)
    """The marks that it took out, or that a reset took out of its branch."""
    tickets: set = field(default_factory=set)
    told: dict = field(default_factory=dict)
    """The latest answer about its latest submission."""


class Intent(NamedTuple):
    """A task as it was when its agent ran `submit`, and the answer."""

    time: float
    commit: str
    task: Task
    answer: dict


class Moment(NamedTuple):
    """How things stood before a step."""

    time: float
    tips: int
    """How many tips the target had had."""
    settings: dict
    mishaps: int
    """How many flakes, stalls and outages had begun."""
    mishaps_over: int


@dataclass
class Record:
    moments: list = field(default_factory=list)
    intents: list = field(default_factory=list)
    outcomes: list = field(default_factory=list)
    """The answers of `wait` and `cancel`."""
    approvals: list = field(default_factory=list)
    """The answers of `wait` that the operator read and then approved."""
    reverted: set = field(default_factory=set)
    """The names of the tasks that the operator asked to revert."""
    evidence: dict = field(default_factory=dict)
    tickets: list = field(default_factory=list)
    """Each reserved ticket, with the name of the article that it is for."""
    pushed_by_hand: set = field(default_factory=set)
    copied: set = field(default_factory=set)
    """The marks that are in more than one commit, so that git cannot tell who added them."""
    precious: set = field(default_factory=set)
    """The marks that an agent wrote and nobody threw away."""
    drafts: set = field(default_factory=set)
    """The marks that the operator wrote in their checkout and has not committed."""
