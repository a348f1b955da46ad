"""What every adapter does: spell a client's command line, and read what the client prints."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from agents_shim.protocol import Json
from coordinatord.config.agents import Profile

Stop = Literal[
    "time", "money", "turns", "loop", "rate_limit", "missing", "crash", "killed", "interrupted"
]


class Allowance(NamedTuple):
    """The bounds of one call."""

    seconds: float
    dollars: float
    turns: int


class Launch(NamedTuple):
    command: str | Sequence[str]
    env: Mapping[str, str] = {}


@dataclass(frozen=True)
class Workplace:
    """Where a writer works, and the conversation that it goes on with, if any."""

    worktree: Path
    session: str | None = None
    hooks: Json = field(default_factory=dict)
    servers: Json = field(default_factory=dict)


@dataclass
class Reply:
    """What is known of a call, filled in while it runs."""

    text: str = ""
    session: str | None = None
    cost: float | None = None
    tools: list[int] = field(default_factory=list)
    """A hash of each tool call."""
    seconds: float = 0.0
    stop: Stop | None = None
    """Why it did not end well."""
    ending: str = "was stopped"
    """How it ended, in our words."""
    output: str = ""
    """The client's own words about a failure."""

    def used(self, *call: object) -> None:
        self.tools.append(hash(json.dumps(call, sort_keys=True)))

    def fail(self, stop: Stop, output: str = "") -> None:
        self.stop, self.output = self.stop or stop, self.output or output


class Adapter(ABC):
    """Serves one call."""

    resumes: ClassVar[bool] = True
    cumulative: ClassVar[bool] = False
    """Whether a resumed call reports the cost of the whole conversation."""
    busy_status: ClassVar[int | None] = None
    """The exit status that means a rate limit."""

    def __init__(self, profile: Profile, allowance: Allowance) -> None:
        self.profile, self.allowance, self.reply = profile, allowance, Reply()

    @abstractmethod
    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        """A fresh context with no tools, so that it has the prompt and nothing else."""

    @abstractmethod
    def write(self, scratch: Path, place: Workplace) -> Launch: ...

    @abstractmethod
    def read(self, event: Json) -> None: ...

    def escape(self, prompt: str) -> str:
        """Keep the client from acting on anything in the prompt."""
        return prompt

    def hear(self, line: str) -> None:
        try:
            self.read(json.loads(line))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.overhear(line)

    def overhear(self, line: str) -> None:  # noqa: B027
        """Take a line of stdout that is not an event."""

    def options(self) -> list[str]:
        model = self.profile.model
        return [*(["--model", model] if model else []), *self.profile.args]

    def count(self, input_tokens: float, output_tokens: float) -> None:
        if price := self.profile.price:
            self.reply.cost = price.of(input_tokens, output_tokens)


def cause(message: str) -> Stop:
    """Tell a rate limit from other errors, for clients that give only a message."""
    limited = re.search(r"(?i)\b429\b|rate.?limit|usage limit|quota|resource.exhausted", message)
    return "rate_limit" if limited else "crash"


def saved(path: Path, content: Json) -> str:
    path.write_text(json.dumps(content))
    return str(path)
