"""A program that runs a command while it holds a lock: `python -m ... LOCK COMMAND...`."""

from __future__ import annotations

import subprocess
import sys

PATIENCE_SECONDS = 600


def run_in_turn(lock: str, *command: str) -> int:
    """The command does not inherit the lock, so a server that it leaves behind cannot keep it."""
    import filelock

    try:
        with filelock.FileLock(lock, timeout=PATIENCE_SECONDS):
            return subprocess.call(command)
    except filelock.Timeout:
        sys.exit(
            f"{command[0]} did not get its turn in {PATIENCE_SECONDS} s, because other tasks were "
            "running it. Try again."
        )


if __name__ == "__main__":
    sys.exit(run_in_turn(*sys.argv[1:]))
