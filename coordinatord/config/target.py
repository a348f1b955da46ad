"""The [target] table."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from agents_shim.text import redact
from coordinatord.config.base import Section, Text

MergeMethod = Literal["rebase", "squash", "merge"]
_Name = Annotated[str, Meta(pattern=r"^(?!-)[^\x00-\x1f]*\Z")]
_REQUEST_COMMANDS = ("open", "view", "merge", "close")


class ForgeSettings(Section, frozen=True):
    """Shell commands for a forge that is neither GitHub nor Gitea."""

    checks: Text | None = None
    open: Text | None = None
    view: Text | None = None
    merge: Text | None = None
    close: Text | None = None

    def __post_init__(self) -> None:
        missing = [name for name in _REQUEST_COMMANDS if not getattr(self, name)]
        if 0 < len(missing) < len(_REQUEST_COMMANDS):
            raise ValueError(f"pull requests also need the command `{missing[0]}`")


class Target(Section, frozen=True):
    remote: _Name = "origin"
    branch: Annotated[str, Meta(pattern=r"^(?!-)[^\x00-\x20~^:?*\[\\]+\Z")] = "main"
    route: Literal["push", "pull-request"] = "push"
    merge_method: MergeMethod | None = None
    forge: ForgeSettings = ForgeSettings()

    def __post_init__(self) -> None:
        if self.route == "pull-request" and not self.remote:
            raise ValueError("pull requests need a remote")
        if self.forge.open and self.route == "push":
            raise ValueError('`open` under [target.forge] needs route = "pull-request"')

    def __str__(self) -> str:
        return f"{redact(self.remote)}/{self.branch}" if self.remote else self.branch

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"
