"""The one way in which a child process is started, fed, read and stopped."""

from __future__ import annotations

import math
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from functools import partial
from io import FileIO
from pathlib import Path
from typing import cast

import anyio
import anyio.to_thread

from agents_shim import supervisor

Environment = Mapping[str, str | None]
"""Changes to this process's environment. None removes a variable."""
Reader = Callable[[bytes], object]

PREDECESSOR_SECONDS = 30.0
_CHUNK_BYTES = 64 * 1024
# The most that a pipe holds on Linux, unless the administrator has raised the limit.
_PIPE_BYTES = 1024 * 1024
_notes_folder: Path | None = None


class Lifetime(Enum):
    """What becomes of a child's own children, and of the child if this process is killed."""

    SUPERVISED = auto()
    """All that it started is ended with it, and it is ended with this process."""
    AWAITED = auto()
    """It changes files, so it may finish. The next daemon waits for it."""
    FREE = auto()
    """It may finish, and nobody waits for it."""


async def execute(
    argv: Sequence[str],
    cwd: Path,
    *,
    timeout: float,
    lifetime: Lifetime,
    env: Environment,
    stdin: bytes | None,
    stdout: Reader | None,
    stderr: Reader,
) -> int | None:
    """Run a program to its end. Return its exit status, or None if it was stopped at the timeout.

    If `stdout` and `stderr` are the same reader, it gets both streams in the order of writing.
    The call ends when the program does, even if a background job still holds its output open.
    """
    variables = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    # Each child holds a thread while it runs, so the default limit on threads must not apply.
    in_thread = partial(anyio.to_thread.run_sync, limiter=anyio.CapacityLimiter(math.inf))
    with ExitStack() as stack:
        inherited = []
        if lifetime is Lifetime.SUPERVISED:
            lifeline, held_end = os.pipe()
            stack.callback(os.close, lifeline)
            stack.callback(os.close, held_end)
            argv, inherited = supervisor.command_line(argv, lifeline), [lifeline]
        start = partial(
            subprocess.Popen,
            argv,
            bufsize=0,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE if stdout else subprocess.DEVNULL,
            stderr=subprocess.STDOUT if stdout == stderr else subprocess.PIPE,
            pass_fds=inherited,
            start_new_session=True,
        )
        # In a thread, since on a busy machine starting a process takes milliseconds.
        child = cast("subprocess.Popen[bytes]", await in_thread(start))
        if lifetime is not Lifetime.FREE:
            stack.enter_context(_noted(child.pid))
        outputs = [
            (cast(FileIO, pipe), reader)
            for pipe, reader in ((child.stdout, stdout), (child.stderr, stderr))
            if pipe and reader
        ]
        for pipe, reader in outputs:
            os.set_blocking(pipe.fileno(), False)
            stack.callback(_read_rest, pipe, reader)
        try:
            with anyio.move_on_after(timeout):
                async with anyio.create_task_group() as group:
                    for pipe, reader in outputs:
                        group.start_soon(_read, pipe, reader)
                    if child.stdin and stdin is not None:
                        group.start_soon(_write, cast(FileIO, child.stdin), stdin)
                    await in_thread(child.wait, abandon_on_cancel=True)
                    group.cancel_scope.cancel()
            return child.returncode
        finally:
            if child.returncode is None:
                with anyio.CancelScope(shield=True):
                    await in_thread(_stop, child)


async def _write(pipe: FileIO, content: bytes) -> None:
    rest = memoryview(content)
    with pipe, suppress(BrokenPipeError):
        os.set_blocking(pipe.fileno(), False)
        while rest := rest[pipe.write(rest) or 0 :]:
            await anyio.wait_writable(pipe)


async def _read(pipe: FileIO, reader: Reader) -> None:
    while True:
        await anyio.wait_readable(pipe)
        if (chunk := pipe.read(_CHUNK_BYTES)) == b"":
            return
        if chunk:
            reader(chunk)


def _read_rest(pipe: FileIO, reader: Reader) -> None:
    """Read what the child left in a pipe, without waiting for whoever else holds the pipe."""
    for _ in range(_PIPE_BYTES // _CHUNK_BYTES + 1):
        if not (chunk := pipe.read(_CHUNK_BYTES)):
            break
        reader(chunk)
    if chunk == b"":
        pipe.close()
    else:
        # Closing the pipe would kill a hook's background job as soon as it printed something.
        threading.Thread(target=_discard_output, args=[pipe], daemon=True).start()


def _discard_output(pipe: FileIO) -> None:
    with pipe:
        os.set_blocking(pipe.fileno(), True)
        while pipe.read(_CHUNK_BYTES):
            pass


def _stop(child: subprocess.Popen[bytes]) -> None:
    # SIGTERM first: git then removes its lock files, and a supervisor ends its command.
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.returncode is None:
            # macOS answers "not permitted" for a group that holds only zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, number)
            with suppress(subprocess.TimeoutExpired):
                child.wait(supervisor.STOP_SECONDS)


@contextmanager
def _noted(pid: int) -> Iterator[None]:
    """Keep a file named after a child for as long as it runs. A full disk must not stop it."""
    note = _notes_folder / str(pid) if _notes_folder else None
    with suppress(OSError):
        if note:
            note.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            if note:
                note.unlink()


def take_over(notes_folder: Path) -> None:
    """Wait for the children that a killed process listed in a folder, then list ours there."""
    global _notes_folder
    notes_folder.mkdir(exist_ok=True)
    deadline = time.monotonic() + PREDECESSOR_SECONDS
    for note in notes_folder.glob("[0-9]*"):
        while _is_still_running(note) and time.monotonic() < deadline:
            time.sleep(0.02)
        note.unlink()
    _notes_folder = notes_folder


def _is_still_running(note: Path) -> bool:
    import psutil

    try:
        process = psutil.Process(int(note.name))
        # A process that started after the note was written has only reused the id.
        is_same = process.create_time() < note.stat().st_mtime + 2
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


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
