"""Go. Its build cache is outside the checkout and is keyed by content, so it needs no care."""

from __future__ import annotations

from collections.abc import Sequence

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.others import KnownByOneFile


class Go(KnownByOneFile):
    marker, test = "go.mod", "go test ./..."
    runtimes = ("go",)

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        if list(step[:3]) != ["go", "mod", "download"]:
            return None
        return project.fingerprints(project.named("go.mod", "go.sum", "go.work", "go.work.sum"))
