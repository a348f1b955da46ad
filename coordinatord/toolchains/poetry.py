"""Poetry."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import (
    Commands,
    Isolation,
    LockVersions,
    Project,
    RunProgram,
    Site,
    Toolchain,
)
from coordinatord.toolchains.lock_files import combine_toml, relock, toml_pins
from coordinatord.toolchains.python import editable_inputs, pytest_command


class Poetry(Toolchain):
    runtimes = ("poetry",)
    lock_files = ("poetry.lock",)

    def is_used_by(self, project: Project) -> bool:
        manifests = map(project.text, project.named("pyproject.toml"))
        return bool(project.named("poetry.lock")) or any("[tool.poetry" in m for m in manifests)

    def commands(self, project: Project) -> Commands:
        if "poetry.lock" in project.files and (test := pytest_command(project)):
            return Commands(f"poetry run {test}", "poetry install")
        return Commands()

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        if list(step[:2]) not in (["poetry", "install"], ["poetry", "sync"]):
            return None
        if (editable := editable_inputs(project)) is None:
            return None
        return editable | project.fingerprints(project.named("poetry.lock", "poetry.toml"))

    def isolation(self, site: Site) -> Isolation:
        return Isolation(
            {
                # Otherwise its virtualenv is in a cache, where it would outlive the checkout.
                "POETRY_VIRTUALENVS_IN_PROJECT": "true",
                "POETRY_ACTIVE": None,
            }
        )

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        command = ["poetry", "lock", "--no-interaction"]
        # Poetry 1 upgrades everything unless told not to. Poetry 2 no longer has the option.
        if "version 1." in (await run(["poetry", "--version", "--no-ansi"], path.parent)).tail:
            command.append("--no-update")
        lock = partial(run, command, path.parent)
        return await relock(path, versions, combine=_combine, pins=toml_pins, lock=lock)


def _combine(base: str, ours: str, theirs: str) -> str:
    # Poetry writes the file only if it sees a difference, and a draft must always be rewritten.
    draft = combine_toml(base, ours, theirs)
    return re.sub(r'(?m)^content-hash = ".*"', 'content-hash = ""', draft)
