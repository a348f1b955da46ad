"""Finds the repository around a folder by reading git's own files, which is faster than git."""

from __future__ import annotations

import os

from agents_shim.protocol import SOCKET_NAME, STATE_FOLDER, USAGE, Error

# Git names a worktree's private folder after the worktree, so these prefixes identify the
# daemon's worktrees by either folder.
OWN_PREFIX = "coord-"
TASK_PREFIX = f"{OWN_PREFIX}task-"


class Place:
    """A worktree, its private git folder, and the git folder that all worktrees share."""

    def __init__(self, worktree: str) -> None:
        self.worktree = worktree
        self.private = os.path.join(worktree, ".git")
        if os.path.isfile(self.private):
            self.private = _read_git_pointer(self.private)
        pointer = os.path.join(self.private, "commondir")
        self.common = _read_git_pointer(pointer) if os.path.isfile(pointer) else self.private
        self.state = os.path.join(os.path.realpath(self.common), STATE_FOLDER)
        self.socket = os.path.join(self.state, SOCKET_NAME)

    @property
    def is_task(self) -> bool:
        return os.path.basename(self.private).startswith(TASK_PREFIX)


def _read_git_pointer(pointer: str) -> str:
    with open(pointer, "rb") as file:
        path = os.fsdecode(file.read()).removeprefix("gitdir: ").rstrip("\r\n")
    return os.path.realpath(os.path.join(os.path.dirname(pointer), path))


def locate(start: str = ".") -> Place:
    """Return the innermost repository, or the task's worktree that it is nested in."""
    try:
        folder = os.path.realpath(start)
    except FileNotFoundError:
        raise Error(
            "no_repository", "The current folder no longer exists.", "cd to the repository.", USAGE
        ) from None
    innermost = None
    while True:
        in_task = os.path.basename(folder).startswith(TASK_PREFIX)
        # Sandboxes leave empty .git folders behind. Git ignores them, and so do we.
        if os.path.isfile(f"{folder}/.git") or os.path.lexists(f"{folder}/.git/HEAD"):
            place = Place(folder)
            if in_task and not os.path.isdir(place.private):
                raise Error(
                    "broken_worktree",
                    f"{folder} has lost its repository, which was moved or has pruned it.",
                    "In the repository, run `coordinatord start`, then `agents-shim start NAME`.",
                )
            if in_task or (innermost is None and os.path.isdir(place.state)):
                return place
            innermost = innermost or place
        elif in_task:
            raise Error(
                "broken_worktree",
                f"{folder} has lost its .git file.",
                "Run `agents-shim start NAME` in the repository to repair it.",
            )
        parent = os.path.dirname(folder)
        if parent == folder:
            break
        folder = parent
    if innermost is None:
        raise Error(
            "no_repository",
            f"{os.path.realpath(start)} is not in a git checkout.",
            "cd to the repository, or create one with `git init`.",
            USAGE,
        )
    return innermost
