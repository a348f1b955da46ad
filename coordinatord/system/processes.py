"""Runs users' commands, bounded in time and output, and leaves none of their processes behind."""

from __future__ import annotations

import io
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agents_shim.supervisor import NOT_FOUND
from agents_shim.text import redact, tail
from coordinatord.system import children
from coordinatord.system.children import Environment, Lifetime

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_END_CHARACTERS = 64 * 1024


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


def strict_shell(script: str) -> list[str]:
    """Return a command that fails if any step fails, also inside a pipe, as scripts in CI do."""
    # Debian's sh has no pipefail. The sh of a system that lacks bash, such as Alpine, has it.
    return [shutil.which("bash") or "/bin/sh", "-e", "-o", "pipefail", "-c", script]


async def run(
    command: str | Sequence[str],
    cwd: Path,
    *,
    timeout: float,
    env: Environment | None = None,
    stdin: str = "",
    log: Path | None = None,
    on_line: Callable[[str], None] | None = None,
    with_stderr: bool = False,
    scope: anyio.CancelScope | None = None,
) -> Finished:
    """Run a shell command or an argument list, then end every process that it started.

    Output is appended to `log` without secrets. `on_line` gets each line of stdout as it
    arrives, and those of stderr only `with_stderr`. Cancelling `scope` stops the command as a
    timeout would, so the caller still gets its output.
    """
    began = time.monotonic()
    with ExitStack() as stack:
        output = _Output(stack.enter_context(log.open("ab", buffering=0)) if log else None)
        stdout = _Lines(output, on_line)
        stderr = _Lines(output, None) if on_line and not with_stderr else stdout
        status = None
        try:
            with scope or nullcontext():
                status = await children.execute(
                    ["/bin/sh", "-c", command] if isinstance(command, str) else command,
                    cwd,
                    timeout=timeout,
                    lifetime=Lifetime.SUPERVISED,
                    env=env or {},
                    stdin=stdin.encode(errors="replace"),
                    stdout=stdout.add,
                    stderr=stderr.add,
                )
        except OSError as error:
            return Finished(NOT_FOUND, str(error), 0.0)
        stdout.flush()
        stderr.flush()
        return Finished(status, output.close(), time.monotonic() - began)


class _Lines:
    """Passes one stream on in whole lines, so that no secret or character is cut in two."""

    def __init__(self, output: _Output, on_line: Callable[[str], None] | None) -> None:
        self._output, self._on_line = output, on_line
        self._pending = bytearray()

    def add(self, chunk: bytes) -> None:
        self._pending += chunk
        if len(self._pending) >= MAX_OUTPUT_BYTES:
            self.flush()
        else:
            self._pass_on(self._pending.rfind(b"\n", len(self._pending) - len(chunk)) + 1)

    def flush(self) -> None:
        self._pass_on(len(self._pending))

    def _pass_on(self, length: int) -> None:
        if text := self._pending[:length].decode(errors="replace"):
            del self._pending[:length]
            self._output.keep(text)
            if self._on_line:
                for line in text.removesuffix("\n").split("\n"):
                    self._on_line(line)


class _Output:
    """Keeps the start of a child's output in a file and its end in memory."""

    def __init__(self, log: io.FileIO | None) -> None:
        self._log, self._end, self._size = log, "", 0

    def keep(self, text: str) -> None:
        self._end = (self._end + text)[-_END_CHARACTERS:]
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
