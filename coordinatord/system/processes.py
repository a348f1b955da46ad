"""Child processes: each in its own group, bounded in time and output, and never left behind."""

from __future__ import annotations

import io
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import Process

from agents_shim.text import redact, tail

# Marks a daemon's children, so that its successor can find those that outlived it.
OWNER_VARIABLE = "COORDINATORD_OWNER"
# Marks those that change an agent's files, which the successor lets finish.
GUEST_VARIABLE = "COORDINATORD_GUEST"
GUEST_SECONDS = 30.0
MAX_OUTPUT_BYTES = 16 * 1024 * 1024
GRACE_SECONDS = 2.0
NOT_FOUND = 127
_CHUNK = 64 * 1024


@dataclass(frozen=True)
class Finished:
    status: int | None
    """The exit status, or None after a timeout."""
    tail: str
    """The end of stdout and stderr together."""
    seconds: float

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def killed(self) -> bool:
        """A shell reports its command's death by a signal as 128 plus the signal's number."""
        return self.status is not None and (self.status < 0 or 128 < self.status < 160)

    @property
    def ending(self) -> str:
        if self.status is None:
            return f"timed out after {self.seconds:.0f} s"
        return f"exited with status {self.status}"


async def run(
    command: str | Sequence[str],
    cwd: Path,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    log: Path | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Finished:
    """Run a shell command or an argument list, then end its whole process group.

    `env` is added to this process's environment. Output is appended to `log` without secrets;
    `on_line` gets each line of stdout as it arrives, and none of stderr.
    """
    began = time.monotonic()
    with ExitStack() as stack:
        feed = stack.enter_context(tempfile.TemporaryFile())
        feed.write(stdin.encode(errors="replace"))
        feed.seek(0)
        output = _Output(stack.enter_context(log.open("ab", buffering=0)) if log else None)
        # Our own pipes: the library would wait for any background child that holds its pipes.
        pipes = [os.pipe() for _ in range(2 if on_line else 1)]
        for reader, _ in pipes:
            stack.callback(os.close, reader)
        try:
            child = await anyio.open_process(
                command,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=feed,
                stdout=pipes[0][1],
                stderr=pipes[-1][1],
                start_new_session=True,
            )
        except OSError as error:
            return Finished(NOT_FOUND, str(error), 0.0)
        finally:
            for _, writer in pipes:
                os.close(writer)
        status = None
        async with anyio.create_task_group() as pumps:
            for (reader, _), listener in zip(pipes, (on_line, None), strict=False):
                pumps.start_soon(output.pump, reader, listener)
            try:
                with anyio.move_on_after(timeout):
                    status = await child.wait()
            finally:
                await _end(child)
            pumps.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
        return Finished(status, output.close(), time.monotonic() - began)


class _Output:
    """Keeps the start of a child's output in a file and its end in memory."""

    def __init__(self, log: io.FileIO | None) -> None:
        self._log, self._end, self._size = log, "", 0

    async def pump(self, pipe: int, on_line: Callable[[str], None] | None) -> None:
        # Whole lines only, so that no secret or character is cut in two.
        pending = bytearray()
        while True:
            await anyio.wait_readable(pipe)
            chunk = os.read(pipe, _CHUNK)
            pending += chunk
            if chunk and len(pending) < MAX_OUTPUT_BYTES:
                cut = pending.rfind(b"\n", len(pending) - len(chunk)) + 1
            else:
                cut = len(pending)
            if text := pending[:cut].decode(errors="replace"):
                del pending[:cut]
                self._keep(text)
                if on_line:
                    for line in text.removesuffix("\n").split("\n"):
                        on_line(line)
            if not chunk:
                return

    def _keep(self, text: str) -> None:
        self._end = (self._end + text)[-_CHUNK:]
        if self._size < MAX_OUTPUT_BYTES:
            self._write(text)
        self._size += len(text)

    def _write(self, text: str) -> None:
        # A full disk must not change a command's verdict.
        with suppress(OSError):
            if self._log:
                self._log.write(redact(text).encode())

    def close(self) -> str:
        if self._size > MAX_OUTPUT_BYTES:
            self._write(f"\n[output cut at {MAX_OUTPUT_BYTES >> 20} MiB; it ended]\n{self._end}")
        return tail(self._end)


async def _end(child: Process) -> None:
    with anyio.move_on_after(GRACE_SECONDS, shield=True):
        signal_group(child.pid, signal.SIGTERM)
        await child.wait()
    with anyio.move_on_after(GRACE_SECONDS, shield=True):
        signal_group(child.pid, signal.SIGKILL)
        await child.wait()


def signal_group(leader: int, number: int) -> None:
    # macOS answers "not permitted" for a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def end_orphans(owner: str) -> int:
    """End the process groups that a dead owner left running, and count them."""
    import psutil

    orphans, guests, groups = [], [], set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            env = process.environ()
            # A helper that git left running, such as fsmonitor, has the mark but no -C.
            if env.get(GUEST_VARIABLE) == owner and process.cmdline()[1:2] == ["-C"]:
                guests.append(process)
            elif env.get(OWNER_VARIABLE) == owner:
                groups.add(os.getpgid(process.pid))
                orphans.append(process)
    groups.discard(os.getpgrp())
    for number in (signal.SIGTERM, signal.SIGKILL):
        for group in groups:
            signal_group(group, number)
        _, orphans = psutil.wait_procs(orphans, timeout=GRACE_SECONDS / 4)
    deadline = time.monotonic() + GUEST_SECONDS
    while time.monotonic() < deadline and any(birth(guest.pid) for guest in guests):
        time.sleep(0.02)
    return len(groups)


def detach(argv: Sequence[str], cwd: Path, stderr: Path, timeout: float) -> bytes:
    """Start a program that outlives this one; return its stdout once it has closed that."""
    with stderr.open("ab") as errors:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    assert child.stdout
    with child.stdout:
        return child.stdout.read() if select.select([child.stdout], [], [], timeout)[0] else b""


def birth(pid: int) -> float | None:
    """Return when a live process started, which tells it from a later one with the same id."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            # Counted from boot, so that setting the clock does not change it.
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
