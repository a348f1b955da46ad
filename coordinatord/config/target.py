"""The [target] table."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from agents_shim.text import redact
from coordinatord.config.base import Section, Text

_Name = Annotated[str, Meta(pattern=r"^(?!-)[^\x00-\x1f]*\Z")]


class Forge(Section, frozen=True):
    """Shell commands that stand in for gh."""

    open: Text
    view: Text
    merge: Text
    close: Text


class Target(Section, frozen=True):
    remote: _Name = "origin"
    branch: Annotated[str, Meta(pattern=r"^(?!-)[^\x00-\x20~^:?*\[\\]+\Z")] = "main"
    route: Literal["push", "pull-request"] = "push"
    merge_method: Literal["rebase", "squash", "merge"] = "rebase"
    forge: Forge | None = None

    def __post_init__(self) -> None:
        if self.route == "pull-request" and not self.remote:
            raise ValueError("pull requests need a remote")
        if self.forge and self.route == "push":
            raise ValueError('[target.forge] needs route = "pull-request"')

    def __str__(self) -> str:
        return f"{redact(self.remote)}/{self.branch}" if self.remote else self.branch

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"
