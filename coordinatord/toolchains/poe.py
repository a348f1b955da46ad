"""Poe the Poet, which runs the tasks that a Python project lists in its pyproject.toml."""

from __future__ import annotations

import posixpath
import tomllib
from collections.abc import Iterator
from typing import Any

from coordinatord.toolchains.base import CommandPart, Invocation, NextLevel, Project, Toolchain

_FILE_NAMES = ("pyproject.toml", "poe_tasks.toml")
_FOLDER_OPTIONS = ("-C", "--directory", "--root")


class Poe(Toolchain):
    def is_used_by(self, project: Project) -> bool:
        return "poe_tasks.toml" in project.files or bool(
            project.table("pyproject.toml", "tool", "poe")
        )

    def follow(self, invocation: Invocation) -> Iterator[NextLevel]:
        if invocation.program != "poe":
            return
        folder = posixpath.join(invocation.folder, invocation.option(*_FOLDER_OPTIONS) or "")
        for name in invocation.operands(*_FOLDER_OPTIONS, "-e", "--executor")[:1]:
            for file_name in _FILE_NAMES:
                file = posixpath.normpath(posixpath.join(folder, file_name))
                try:
                    yield from _follow_task(name, file, invocation.read(file) or "", folder)
                except (ValueError, TypeError, AttributeError):
                    continue  # Poe cannot run this task either.


def _follow_task(name: str, file: str, text: str, folder: str) -> Iterator[NextLevel]:
    document = tomllib.loads(text)
    settings = document.get("tool", {}).get("poe") or (
        {} if file.endswith("pyproject.toml") else document
    )
    tasks = settings.pop("tasks", {})
    for group in settings.pop("groups", {}).values():
        tasks |= group.get("tasks", {})
    if (task := tasks.get(name)) is None:
        return
    if isinstance(task, dict):
        task.pop("help", None)
    script = "\n".join(_commands(task, settings.get("default_task_type", "cmd"), settings))
    yield NextLevel(folder, part=CommandPart(file, "the settings of poe"), text=repr(settings))
    yield NextLevel(folder, script, part=CommandPart(file, f"the task {name}"), text=repr(task))


def _commands(task: Any, kind: str, settings: dict[str, Any]) -> Iterator[str]:
    """Yield what a task runs, as shell commands. `kind` says what a plain string means here."""
    item_kind = settings.get("default_array_item_task_type", "ref")
    if isinstance(task, str):
        if kind == "ref":
            yield f"poe {task}"
        elif kind in ("cmd", "shell"):
            # Only in a shell task does a new line start a new command.
            yield task if kind == "shell" else " ".join(task.splitlines())
    elif isinstance(task, list):
        for item in task:
            yield from _commands(item, item_kind, settings)
    else:
        for needed in (*task.get("deps", ()), *task.get("uses", {}).values()):
            yield f"poe {needed}"
        for key in ("cmd", "shell", "ref"):
            if key in task:
                yield from _commands(task[key], key, settings)
        if "control" in task:
            yield from _commands(task["control"], "cmd", settings)
        for key in ("sequence", "parallel", "switch"):
            for item in task.get(key, ()):
                yield from _commands(item, task.get("default_item_type", item_kind), settings)
