"""The [target] table."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from coordinatord.config.base import Section

_Name = Annotated[str, Meta(pattern=r"^(?!-)[^\x00-\x1f]*\Z")]


class Target(Section, frozen=True):
    remote: _Name = "origin"
    branch: Annotated[str, Meta(pattern=r"^(?!-)[^\x00-\x20~^:?*\[\\]+\Z")] = "main"

    def __str__(self) -> str:
        return f"{self.remote}/{self.branch}" if self.remote else self.branch

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"
