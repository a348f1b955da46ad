"""Hands a task to a client: its folder, its environment, and a way back to this install."""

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
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def python(*arguments: str) -> list[str]:
    """This very install, whatever is on a client's PATH. -P keeps a project's modules out."""
    return [sys.executable, "-P", *arguments]


def vendor(client_name: str) -> str | None:
    return next((v for name, v in _VENDORS.items() if client_name.startswith(name)), None)


def environment(task: Json) -> dict[str, str]:
    """Return what to add to this process's environment for a task's agent."""
    added: dict[str, str] = dict(task["env"])
    shim_folder = [] if shutil.which("agents-shim") else [sysconfig.get_path("scripts")]
    if task["program_folders"] or shim_folder:
        folders = [*task["program_folders"], *os.get_exec_path(), *shim_folder]
        added["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    return added


def become(argv: Sequence[str], start: Callable[[], Json]) -> NoReturn:
    """Start the task, and give this process, with its terminal and signals, to the command."""
    if os.sep not in argv[0] and not shutil.which(argv[0]):
        raise Error(
            "no_command", f"{argv[0]} is not on PATH.", "Install it, or give its path.", USAGE
        )
    task = start()
    whose = vendor(os.path.basename(argv[0]))
    Client(Place(task["path"])).call("attach", pid=os.getpid(), vendor=whose)
    os.chdir(task["path"])
    inherited = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    # Python ignores these, and a signal that is ignored stays so in the next program.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(argv[0], list(argv), inherited | environment(task) | {"PWD": task["path"]})
