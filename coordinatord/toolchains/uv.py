"""uv, as the manager of a project."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import (
    Installation,
    Invocation,
    LockVersions,
    Project,
    RunProgram,
    Toolchain,
    Words,
)
from coordinatord.toolchains.lock_files import combine_toml, relock, toml_pins
from coordinatord.toolchains.python import editable_inputs, names_for_tests


class Uv(Toolchain):
    language = "Python"
    runtimes = ("uv",)
    lock_files = ("uv.lock",)

    def is_used_by(self, project: Project) -> bool:
        return bool(project.named("uv.lock"))

    def installations(self, project: Project, in_ci: Sequence[Words]) -> list[Installation]:
        if "uv.lock" not in project.files:
            return []
        groups = names_for_tests(project.table("pyproject.toml", "dependency-groups"))
        extras = project.table("pyproject.toml", "project", "optional-dependencies")
        usual = [f"--group {group}" for group in groups if group != "dev"]
        usual += [f"--extra {extra}" for extra in names_for_tests(extras)]
        as_in_ci = []
        for words in in_ci:
            if list(words[:2]) == ["uv", "sync"]:
                as_in_ci += [word for word in words if word.startswith("--all-")]
                as_in_ci += map(shlex.join, Invocation(words).options("--group", "--extra"))
        if "--all-extras" in as_in_ci:  # uv refuses it together with --extra.
            as_in_ci = [each for each in as_in_ci if not each.startswith("--extra")]
        return [
            Installation(" ".join(["uv sync --locked", *dict.fromkeys(each)]), "uv run --locked ")
            for each in (as_in_ci or usual, usual)
        ]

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
