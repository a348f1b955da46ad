"""Runs one command, and then ends every process that the command started, and no other.

This file is run as a program, in a process of its own for each command. It stops the command
when it gets SIGTERM, or when its caller dies and so closes the lifeline pipe.

On Linux the kernel makes this process the parent of every orphan below it, so none can escape.
Other systems have no such feature. There, a process belongs to the command if it was ever seen
below it, is in its session, has its marker variable in the environment, or has its marker file
open. The file is for Apple's own programs, such as /bin/sh, whose environment macOS does not show.

It starts before every gate, so it imports little until it finds a process that was left behind.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from psutil import Process

# How long a process has between SIGTERM and SIGKILL.
GRACE_SECONDS = 2.0
# The longest that stopping can take, after which a caller may stop waiting.
STOP_SECONDS = 3 * GRACE_SECONDS
NOT_RUNNABLE, NOT_FOUND = 126, 127
_MARKER_VARIABLE = "COORDINATORD_RUN"
# Above the descriptors that scripts redirect by number.
_MARKER_DESCRIPTOR = 100
_SCAN_SECONDS = 0.2
_PR_SET_CHILD_SUBREAPER = 36


def command_line(command: Sequence[str], lifeline: int) -> list[str]:
    """Return how to run a command under supervision. `lifeline` is the read end of a pipe."""
    # The flags keep the command's own Python settings and files away from this program.
    return [sys.executable, "-E", "-P", "-S", __file__, str(lifeline), *command]


def adopt_orphans() -> bool:
    """Become the parent of all orphaned descendants. Return False if the system cannot do that."""
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


class Family:
    """A running command and all the processes that come from it."""

    def __init__(self, command: Sequence[str], adopts_orphans: bool) -> None:
        self._adopts_orphans = adopts_orphans
        self._mark = os.urandom(8).hex()
        self._seen: set[Process] = set()
        self._unmarked: set[Process] = set()
        self.status: int | None = None
        self._marker_file = None if adopts_orphans else _open_marker_file()
        try:
            self._leader = os.posix_spawnp(
                command[0],
                list(command),
                os.environ | {_MARKER_VARIABLE: self._mark},
                # In a group of its own, a script's `kill 0` does not reach this process.
                setpgroup=0,
                # Python ignores these signals, and the command would inherit that setting.
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except OSError:
            self._remove_marker_file()
            raise

    def reap(self) -> bool:
        """Collect the children that have ended. Return whether any child is still running."""
        try:
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    break
                if pid == self._leader:
                    self.status = os.waitstatus_to_exitcode(wait_status)
        except ChildProcessError:
            return False
        return True

    def members(self) -> set[Process]:
        """Return the processes that are running now, and remember them for the next call."""
        if "psutil" not in sys.modules:
            import site

            site.main()  # The flag -S left the installed packages off the import path.
        import psutil

        found = set(psutil.Process().children(recursive=True))
        if not self._adopts_orphans:
            found |= {each for each in psutil.process_iter() if self._is_member(each)}
            # Comparing processes includes their start times, so a reused id does not match.
            self._seen |= found
        return {each for each in found if _is_running(each)}

    def _is_member(self, process: Process) -> bool:
        import psutil

        try:
            return process.pid != os.getpid() and (
                process in self._seen
                or os.getsid(process.pid) == os.getpid()
                or process.parent() in self._seen
                or self._is_marked(process)
            )
        except (psutil.Error, OSError):
            return False

    def _is_marked(self, process: Process) -> bool:
        """A process inherits the markers at birth, so each one is examined only once."""
        from contextlib import suppress

        import psutil

        if process in self._unmarked:
            return False
        with suppress(psutil.Error, OSError):
            if process.environ().get(_MARKER_VARIABLE) == self._mark:
                return True
        with suppress(psutil.Error, OSError):
            # By number too, since a stranger such as a file indexer may open any file.
            if self._marker_file in {(file.path, file.fd) for file in process.open_files()}:
                return True
        self._unmarked.add(process)
        return False

    def end(self) -> None:
        """Send SIGTERM to every member, then SIGKILL to those that outlast the grace period."""
        began, asked = time.monotonic(), set()
        while self.reap() or not self._adopts_orphans:
            waited = time.monotonic() - began
            if waited > 2 * GRACE_SECONDS or not (running := self.members()):
                self.reap()
                break
            for process in running:
                if waited > GRACE_SECONDS:
                    _send_signal(process, signal.SIGKILL)
                elif process not in asked:
                    _send_signal(process, signal.SIGTERM)
            asked |= running
            time.sleep(0.01)
        self._remove_marker_file()

    def _remove_marker_file(self) -> None:
        if self._marker_file and os.path.exists(self._marker_file[0]):
            os.unlink(self._marker_file[0])


def _open_marker_file() -> tuple[str, int]:
    """Open a new file that children inherit. Return its path and its descriptor."""
    import fcntl
    import tempfile

    # Not under TMPDIR, which the command may empty or expect to be empty.
    descriptor, path = tempfile.mkstemp(prefix="coord-run-", dir="/tmp")
    return os.path.realpath(path), fcntl.fcntl(descriptor, fcntl.F_DUPFD, _MARKER_DESCRIPTOR)


def _is_running(process: Process) -> bool:
    import psutil

    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send_signal(process: Process, number: int) -> None:
    from contextlib import suppress

    import psutil

    with suppress(psutil.Error):
        process.send_signal(number)


def supervise(command: Sequence[str], lifeline: int, adopts_orphans: bool) -> int:
    """Return the command's exit status as a shell would report it."""
    os.set_inheritable(lifeline, False)
    # Each signal writes its number to this pipe, so one select() can wait for everything.
    signals, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        family = Family(command, adopts_orphans)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
    timeout = None if adopts_orphans else _SCAN_SECONDS
    while family.reap() and family.status is None:
        ready = select.select([lifeline, signals], [], [], timeout)[0]
        if lifeline in ready or (ready and set(os.read(signals, 256)) != {signal.SIGCHLD}):
            break
        if not adopts_orphans:
            family.members()
    family.end()
    status = -signal.SIGKILL if family.status is None else family.status
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    os._exit(supervise(sys.argv[2:], int(sys.argv[1]), adopt_orphans()))
