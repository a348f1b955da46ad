"""The base class for adapters, which build a client's command line and parse its output."""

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
    "time",
    "money",
    "turns",
    "loop",
    "rate_limit",
    "outage",
    "missing",
    "crash",
    "killed",
    "interrupted",
]
JUDGE_FOLDER = "empty"
"""The folder, inside the scratch folder, in which a built-in reviewer or advisor starts."""
_RATE_LIMIT = re.compile(
    r"(?i)\b429\b|rate.?limit|usage limit|(?<!insufficient_)(?<!disk )quota|resource.exhausted"
)
_OUTAGE = re.compile(
    r"(?i)\b(status|code|error|http)\W{0,4}5(0[0234]|29)\b|\b5(0[0234]|29)\W.{0,30}unavailable"
    r"|service unavailable|bad gateway|gateway time.?out|internal server error|overloaded"
    r"|high demand|stream disconnected|fetch failed|unable to connect|error sending request"
    r"|connection (error|refused|reset)|request timed out|ECONN(REFUSED|RESET)|ENOTFOUND|EAI_AGAIN"
)


class Allowance(NamedTuple):
    """The limits of one call."""

    seconds: float
    dollars: float
    turns: int


class Launch(NamedTuple):
    command: str | Sequence[str]
    env: Mapping[str, str] = {}


@dataclass(frozen=True)
class Workplace:
    """A writer's worktree, the session to resume if any, and its hooks and MCP servers."""

    worktree: Path
    session: str | None = None
    hooks: Json = field(default_factory=dict)
    servers: Json = field(default_factory=dict)


@dataclass
class Reply:
    """The result of a call, filled in while the call runs."""

    text: str = ""
    session: str | None = None
    cost: float | None = None
    tools: list[int] = field(default_factory=list)
    """A hash of each tool call."""
    seconds: float = 0.0
    stop: Stop | None = None
    """Why the call failed or was stopped. None if it finished normally."""
    ending: str = "was stopped"
    """How the call ended, as a phrase that follows a subject such as "The writer"."""
    output: str = ""
    """The client's error output."""

    @property
    def must_wait(self) -> bool:
        """Whether the model is unavailable for now, which is nobody's failure."""
        return self.stop in ("rate_limit", "outage")

    def record_tool_call(self, *call: object) -> None:
        self.tools.append(hash(json.dumps(call, sort_keys=True)))

    def fail(self, stop: Stop, output: str = "") -> None:
        """Record a failure. The first reason and the first output are kept."""
        self.stop, self.output = self.stop or stop, self.output or output


class Adapter(ABC):
    """Owns the reply of one call. A subclass knows one client's flags and output format."""

    resumes: ClassVar[bool] = True
    cumulative: ClassVar[bool] = False
    """Whether a resumed call reports the cost of the whole conversation."""
    rate_limit_status: ClassVar[int | None] = None
    """The exit status that means a rate limit."""

    def __init__(self, profile: Profile, allowance: Allowance) -> None:
        self.profile, self.allowance, self.reply = profile, allowance, Reply()

    @abstractmethod
    def judge(self, scratch: Path, schema: Json | None) -> Launch:
        """Return the command for a reviewer or advisor: a new session with no tools."""

    @abstractmethod
    def write(self, scratch: Path, place: Workplace) -> Launch:
        """Return the command for a writer. Temporary files go in `scratch`."""

    @abstractmethod
    def read(self, event: Json) -> None:
        """Update the reply from one JSON event that the client printed."""

    def escape(self, prompt: str) -> str:
        """Escape any syntax in the prompt that the client itself would interpret."""
        return prompt

    def read_line(self, line: str) -> None:
        try:
            self.read(json.loads(line))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.read_text(line)

    def read_text(self, line: str) -> None:  # noqa: B027
        """Handle a line of stdout that is not a JSON event. By default it is ignored."""

    def classify_exit(self, status: int | None, output: str) -> Stop:
        """Say what a failing exit status means."""
        return "rate_limit" if status == self.rate_limit_status else "crash"

    def options(self) -> list[str]:
        model = self.profile.model
        return [*(["--model", model] if model else []), *self.profile.args]

    def record_tokens(self, input_tokens: float, output_tokens: float) -> None:
        if price := self.profile.price:
            self.reply.cost = price.of(input_tokens, output_tokens)


def classify_error(message: str) -> Stop:
    """Tell a rate limit and an outage from other errors, by the message alone."""
    if _RATE_LIMIT.search(message):
        return "rate_limit"
    return "outage" if _OUTAGE.search(message) else "crash"


def link_files(source: Path, destination: Path, names: Sequence[str]) -> None:
    """Link, and do not copy, so that a login that the client renews stays valid for the user."""
    destination.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (source / name).exists():
            (destination / name).symlink_to(source.absolute() / name)


def write_json(path: Path, content: Json) -> str:
    path.write_text(json.dumps(content))
    return str(path)
