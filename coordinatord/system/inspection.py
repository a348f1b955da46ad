"""Looks at processes that are not our children. Nothing here ends one."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path


def birth(pid: int) -> float | None:
    """Return a number that tells a live process from a later one with the same id.

    Setting the clock does not change it.
    """
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            if sys.platform == "darwin":
                # There, setting the clock moves the boot time but not a process's start time.
                # Only psutil's hash of a process is made from the unadjusted start time.
                return float(hash(process) % 2**32)
            return round(process.create_time() - psutil.boot_time(), 2)
    return None


def working_in(folder: Path, caller: int | None) -> list[str]:
    """Name the processes in a folder, besides the caller's own shell, pipeline and shims."""
    import psutil

    own, group, since = {os.getpid()}, None, (0.0, 0)
    with suppress(psutil.Error, OSError):
        if caller:
            asking = psutil.Process(caller)
            own |= {caller, *(parent.pid for parent in asking.parents())}
            group, since = os.getpgid(caller), (asking.create_time(), caller)
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid in own or not Path(process.cwd()).is_relative_to(folder):
                continue
            later = (process.create_time(), process.pid) > since
            piped = later and os.getpgid(process.pid) == group
            if not (piped or process.name() == "agents-shim" or process.ppid() == os.getpid()):
                found.append(f"{process.name()} (pid {process.pid})")
    return found


def has_started(parent: int, command: str, since: float) -> bool:
    """Say whether a process has begun to run a shell command after some moment."""
    import psutil

    # The shell gets the command in quotes, so only a part without special characters is the same.
    words = max(re.split(r"[^\w ./=-]", command), key=len).strip()
    with suppress(psutil.Error):
        for child in psutil.Process(parent).children() if words else ():
            with suppress(psutil.Error):
                # A start time is counted from the boot time, which is known only to the second.
                if child.create_time() > since - 1 and words in " ".join(child.cmdline()):
                    return True
    return False
