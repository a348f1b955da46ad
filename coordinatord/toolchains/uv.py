"""uv, as the manager of a project."""

from __future__ import annotations

from collections.abc import Sequence

from coordinatord.toolchains.base import Commands, Project, Toolchain
from coordinatord.toolchains.python import editable_inputs, pytest_command


class Uv(Toolchain):
    runtimes = ("uv",)

    def is_used_by(self, project: Project) -> bool:
        return bool(project.named("uv.lock"))

    def commands(self, project: Project) -> Commands:
        if "uv.lock" in project.files and (test := pytest_command(project)):
            return Commands(f"uv run --frozen {test}", "uv sync --frozen")
        return Commands()

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        if list(step[:2]) != ["uv", "sync"] or "--no-editable" in step:
            return None
        if (editable := editable_inputs(project)) is None:
            return None
        return editable | project.fingerprints(project.named("uv.lock", "uv.toml"))
