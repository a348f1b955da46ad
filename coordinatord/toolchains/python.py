"""What all Python projects have in common: the interpreter, and how a project gets installed."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from coordinatord.system import processes
from coordinatord.system.files import stamp
from coordinatord.toolchains.base import (
    Invocation,
    Isolation,
    NextLevel,
    Project,
    Site,
    Toolchain,
)
from coordinatord.toolchains.editable import python_path

OVERLAY_SECONDS = 60.0
_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
# In editable mode these only point at the sources. Others, such as maturin, compile them.
_PLAIN_BACKENDS = ("setuptools", "hatchling", "flit_core", "poetry", "pdm", "uv_build")
# Signs that installing runs the project's own code, reads its history or copies its files.
_BUILD_STEPS = re.compile(
    r"(?m)^\s*(dynamic|build|ext-modules|path)\s*=|[{,]\s*path\s*=|file:|force-include"
    r"|^\s*\[+tool\.(hatch\.build\..*hooks|poetry\.build|setuptools[._-](scm|ext)|poetry-dynamic)"
)


def _interpreter() -> str | None:
    return shutil.which("python3") or shutil.which("python")


def _prefix() -> Path:
    return Path(_interpreter() or "/").parent.parent


def pytest_command(project: Project) -> str | None:
    is_test = re.compile(r"(^|/)(test_\w+|\w+_test|conftest)\.py\Z").search
    if any(map(is_test, project.files)):
        return "pytest -q"
    # pytest does not find a file with one of these names by itself.
    named = (name for name in ("tests.py", "test.py") if "def test" in project.text(name))
    return next((f"pytest -q {name}" for name in named), None)


def names_for_tests(table: Mapping[str, object]) -> list[str]:
    """Choose, among a project's extras or dependency groups, those that its tests need."""
    for wanted in (("test", "tests", "testing"), ("dev", "develop", "development")):
        if names := [name for name in table if name.lower() in wanted]:
            return names
    return []


def editable_inputs(project: Project) -> set[str] | None:
    """Describe what installing the project in editable mode reads, or return None if unknown."""
    inputs = project.fingerprints(project.named(*_MANIFESTS, ".python-version", ".tool-versions"))
    if "setup.py" in project.files:
        return None
    for name in project.named("pyproject.toml"):
        folder, text = posixpath.dirname(name), project.text(name)
        try:
            manifest = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return None
        backend = str(manifest.get("build-system", {}).get("build-backend", "setuptools"))
        has_script = any(
            posixpath.join(folder, script) in project.files
            for script in ("setup.py", "pdm_build.py")
        )
        if has_script or _BUILD_STEPS.search(text) or not backend.startswith(_PLAIN_BACKENDS):
            return None
        # The install fails if a file that the manifest names, such as the readme, is missing.
        mentioned = (
            posixpath.normpath(posixpath.join(folder, word)) for word in _strings(manifest)
        )
        inputs |= {path for path in mentioned if path in project.files}
        inputs |= _outline(project, folder)
    return inputs


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _outline(project: Project, folder: str) -> set[str]:
    """Return the names among which a build backend looks for packages."""
    start = re.escape(f"{folder}/" if folder else "")
    top_level = re.compile(rf"{start}((src|lib)/)?[^/]+(/__init__\.py\Z)?")
    return {found[0] for found in map(top_level.match, project.files) if found}


class Python(Toolchain):
    """Gives each checkout a virtualenv that sees the operator's packages but cannot change them."""

    language = "Python"
    programs = (
        r"python[\d.]*|pip[\d.]*|uv|poetry|py\.?test|coverage|tox|nox|pre-commit|alembic|.*\.py"
        r"|django-admin|ruff|flake8|pylint|black|isort|mypy|pyright|ty|stubtest|codespell|poe|prek"
    )
    runtimes = ("python3",)
    search_paths = ("PYTHONPATH",)
    install_markers = (r"(.+)/pyvenv\.cfg",)
    # Python checks bytecode by its source's size and time in seconds. That is too weak for the
    # project's own files, and enough for installed ones, which are known to be unchanged.
    installed_caches = ("**/site-packages/**/__pycache__/",)
    disposable_files = (
        "**/__pycache__/*.pyc",
        *("**/.pytest_cache/", "**/.ruff_cache/", "**/.mypy_cache/"),
    )

    def is_used_by(self, project: Project) -> bool:
        has_manifest = project.named(*_MANIFESTS, "requirements.txt")
        return bool(has_manifest or project.has_suffix(".py") or os.environ.get("VIRTUAL_ENV"))

    def test_command(self, project: Project) -> str | None:
        return pytest_command(project)

    def follow(self, invocation: Invocation) -> Iterator[NextLevel]:
        program, words = invocation.program, invocation.words
        if re.fullmatch(r"python[\d.]*", program) and not {"-m", "-c"}.intersection(words):
            yield from (
                NextLevel(invocation.folder, file=file) for file in invocation.operands()[:1]
            )
        elif program in ("uv", "poetry", "pdm", "hatch", "pipenv") and words[1:2] == ["run"]:
            valued = ("--with", "--group", "--extra", "--python", "-p", "--package")
            if command := invocation.operands(*valued)[1:2]:
                yield NextLevel(invocation.folder, shlex.join(words[words.index(command[0]) :]))

    def machine_state(self) -> object:
        return [sorted(os.listdir(site)) for site in _prefix().glob("lib/python*/site-packages")]

    async def prepare(self, site: Site) -> None:
        if interpreter := _interpreter():
            script = Path(__file__).with_name("python_overlay.py")
            folders = (site.tools / "python", site.project.folder, site.operator_checkout)
            # If this interpreter does not run, the commands that need it will say why.
            await processes.run(
                [interpreter, "-E", "-c", script.read_text("utf-8"), *map(str, folders)],
                site.project.folder,
                timeout=OVERLAY_SECONDS,
            )

    def isolation(self, site: Site) -> Isolation:
        own = [site.project.folder / ".venv/bin"] if os.environ.get("VIRTUAL_ENV") else []
        return Isolation(
            {
                # Installers put packages into the environment that one of these names.
                **dict.fromkeys(("VIRTUAL_ENV", "CONDA_PREFIX")),
                **dict.fromkeys(("PIP_TARGET", "PIP_PREFIX", "PIP_USER", "PIP_PYTHON")),
                **dict.fromkeys(("UV_PROJECT_ENVIRONMENT", "UV_SYSTEM_PYTHON")),
                "PYTHONPYCACHEPREFIX": None,
                # The new virtualenv redirects the editable installs of its own interpreter.
                # PYTHONPATH would also put the project's files before those of tools like Poetry.
                **python_path(site.operator_checkout, site.project.folder, besides=_prefix()),
            },
            [*own, site.tools / "python/bin"],
        )

    def agent_isolation(self, site: Site) -> Isolation:
        own, overlay = site.project.folder / ".venv", site.tools / "python"
        if stamp(own / "pyvenv.cfg"):
            installed_into = own
        elif any(overlay.glob("lib/*/site-packages/*.dist-info")):
            installed_into = overlay
        else:
            return Isolation({**python_path(site.operator_checkout, site.project.folder)})
        paths = python_path(site.operator_checkout, site.project.folder, besides=_prefix())
        return Isolation({**paths, "VIRTUAL_ENV": str(installed_into)}, [installed_into / "bin"])
