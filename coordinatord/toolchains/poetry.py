"""Poetry."""

from __future__ import annotations

from collections.abc import Sequence

from coordinatord.toolchains.base import Commands, Isolation, Project, Site, Toolchain
from coordinatord.toolchains.python import editable_inputs, pytest_command


class Poetry(Toolchain):
    runtimes = ("poetry",)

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
                # Poetry takes an active conda environment for its own.
                "CONDA_PREFIX": None,
            }
        )
