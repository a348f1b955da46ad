"""Poetry."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import (
    Installation,
    Invocation,
    Isolation,
    LockVersions,
    Project,
    RunProgram,
    Site,
    Toolchain,
    Words,
)
from coordinatord.toolchains.lock_files import combine_toml, relock, toml_pins
from coordinatord.toolchains.python import editable_inputs, names_for_tests


class Poetry(Toolchain):
    language = "Python"
    runtimes = ("poetry",)
    lock_files = ("poetry.lock",)

    def is_used_by(self, project: Project) -> bool:
        manifests = map(project.text, project.named("pyproject.toml"))
        return bool(project.named("poetry.lock")) or any("[tool.poetry" in m for m in manifests)

    def installations(self, project: Project, in_ci: Sequence[Words]) -> list[Installation]:
        """`poetry install` fails by itself if the lock file is stale."""
        settings = project.table("pyproject.toml", "tool", "poetry")
        if "poetry.lock" not in project.files and "dependencies" not in settings:
            return []
        groups = project.table("pyproject.toml", "tool", "poetry", "group")
        usual = [f"--with {name}" for name in names_for_tests(groups) if "optional" in groups[name]]
        as_in_ci = []
        for words in in_ci:
            if list(words[:2]) in (["poetry", "install"], ["poetry", "sync"]):
                as_in_ci += [word for word in words if word.startswith("--all-")]
                as_in_ci += map(shlex.join, Invocation(words).options("--with", "--extras", "-E"))
        # A project that is no package cannot be installed itself.
        return [
            Installation(" ".join(["poetry install", *dict.fromkeys(options)]), "poetry run ")
            for options in (as_in_ci or usual, usual, [*usual, "--no-root"])
        ]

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
