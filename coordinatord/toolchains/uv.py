"""uv, as the manager of a project."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import Commands, LockVersions, Project, RunProgram, Toolchain
from coordinatord.toolchains.lock_files import combine_toml, relock, toml_pins
from coordinatord.toolchains.python import editable_inputs, pytest_command


class Uv(Toolchain):
    runtimes = ("uv",)
    lock_files = ("uv.lock",)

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

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        # uv leaves a file alone that satisfies the manifest, even if it has unused entries. Asking
        # to upgrade a package that no project has makes it write the file anew, with the same pins.
        command = ["uv", "lock", "--upgrade-package", "coordinatord-no-such-package"]
        lock = partial(run, command, path.parent)
        return await relock(path, versions, combine=combine_toml, pins=toml_pins, lock=lock)
