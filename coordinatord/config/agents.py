"""The [agents], [roles] and [review] tables."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from agents_shim import launch
from coordinatord.config.base import Paths, Seconds, Section, Text
from coordinatord.system.patterns import matcher

Dollars = Annotated[float, Meta(gt=0, le=1e6)]
Severity = Literal["blocker", "major", "minor"]
_Rate = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Section, frozen=True):
    """Dollars per million tokens, for a client that reports only tokens."""

    input: _Rate
    output: _Rate

    def of(self, input: float, output: float) -> float:
        return (input * self.input + output * self.output) / 1e6


class Profile(Section, frozen=True):
    """One way of calling a model, which any role may name."""

    client: Literal["claude", "codex", "gemini", "command"]
    command: Text | None = None
    model: Text | None = None
    args: tuple[Text, ...] = ()
    vendor: Text | None = None
    timeout: Seconds | None = None
    budget: Dollars | None = None
    price: Price | None = None
    max_input: Annotated[int, Meta(ge=2000, le=8_000_000)] = 400_000
    rubric: str = ""
    paths: Paths = ()
    topics: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.client == "command") != bool(self.command):
            raise ValueError('`command` and client = "command" go together')
        if self.command and (self.model or self.args):
            raise ValueError("a command's model and arguments belong in `command`")

    @property
    def maker(self) -> str | None:
        return self.vendor.casefold() if self.vendor else launch.vendor(self.client)

    @property
    def is_priced(self) -> bool:
        """Whether a call that ends by itself is sure to tell its cost."""
        return self.client == "claude" or bool(self.price and not self.command)

    def covers(self, path: str) -> bool:
        return not self.paths or matcher(self.paths)(path)


BUILT_IN = {"claude": Profile("claude"), "codex": Profile("codex"), "gemini": Profile("gemini")}


class Roles(Section, frozen=True):
    writer: Text | None = None
    reviewers: tuple[Text, ...] = ()
    advisors: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        if any(len(set(names)) < len(names) for names in (self.reviewers, self.advisors)):
            raise ValueError("a role names the same agent twice")


class ReviewSettings(Section, frozen=True):
    standards: Paths = ("CONTRIBUTING.md", "REVIEW.md", "STANDARDS.md")
    fail_on: Severity = "major"
    rounds: Annotated[int, Meta(ge=1, le=20)] = 3
    tries: Annotated[int, Meta(ge=1, le=10)] = 3
    patience: Annotated[float, Meta(ge=0, le=7 * 24 * 3600)] = 12 * 3600
    jobs: Annotated[int, Meta(ge=1, le=64)] = 4
    fallback: Text | None = None
    sensitive: Paths = ()

    def __post_init__(self) -> None:
        matcher(self.standards)
        matcher(self.sensitive)
