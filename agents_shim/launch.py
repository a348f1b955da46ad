"""Starts an agent client in a task's worktree, with the task's environment."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import NoReturn

from agents_shim.client import Client
from agents_shim.place import Place
from agents_shim.protocol import USAGE, Error, Json

_VENDORS = {"claude": "anthropic", "codex": "openai", "gemini": "google"}
_GIT_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def python(*arguments: str) -> list[str]:
    """Return a command that runs this installation's Python, whatever the client's PATH is.

    The -P flag stops a project's own modules from being imported by accident.
    """
    return [sys.executable, "-P", *arguments]


def vendor(client_name: str) -> str | None:
    return next((maker for name, maker in _VENDORS.items() if client_name.startswith(name)), None)


def environment(task: Json) -> dict[str, str]:
    """Return what to add to this process's environment for a task's agent."""
    added: dict[str, str] = dict(task["env"])
    shim_folder = [] if shutil.which("agents-shim") else [sysconfig.get_path("scripts")]
    if task["program_folders"] or shim_folder:
        folders = [*task["program_folders"], *os.get_exec_path(), *shim_folder]
        added["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    return added


def become(argv: Sequence[str], start: Callable[[], Json]) -> NoReturn:
    """Start the task, then replace this process with the command, in the task's worktree."""
    if os.sep not in argv[0] and not shutil.which(argv[0]):
        raise Error(
            "no_command", f"{argv[0]} is not on PATH.", "Install it, or give its path.", USAGE
        )
    task = start()
    client_vendor = vendor(os.path.basename(argv[0]))
    Client(Place(task["path"])).call("attach", pid=os.getpid(), vendor=client_vendor)
    os.chdir(task["path"])
    inherited = {
        name: value for name, value in os.environ.items() if name not in _GIT_LOCATION_VARIABLES
    }
    # Python ignores these signals, and the command would inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(argv[0], list(argv), inherited | environment(task) | {"PWD": task["path"]})
