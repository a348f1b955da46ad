"""What the client and the daemon share: message format, limits, errors and the socket's name.

Hooks import this on every tool call, so it imports as little as possible.
"""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Json = dict[str, Any]
else:
    Json = dict

VERSION = 1
MAX_REQUEST_BYTES = 1024 * 1024
STATE_FOLDER = "coordinatord"
SOCKET_NAME = "daemon.sock"
# In the state folder: a file for each conversation that belongs to a task, with the task's name.
CONVERSATIONS_FOLDER = "conversations"
# In the state folder: a file for each session in which an agent waits for a person.
WAITING_FOLDER = "waiting"
# This variable is set for a writer whose submissions the plan runner waits for.
RUNNER_VARIABLE = "COORDINATORD_RUNNER"
WAIT_SECONDS = 3600.0

# Exit statuses.
REFUSED, USAGE, NO_DAEMON, UNDECIDED = 1, 2, 3, 4


class Error(Exception):
    """An expected failure: a stable code, one sentence, the next step and an exit status."""

    def __init__(self, code: str, message: str, next: str, status: int = REFUSED) -> None:
        super().__init__(message)
        self.code, self.message, self.next, self.status = code, message, next, status

    def __reduce__(self) -> tuple[type[Error], tuple[str, str, str, int]]:
        """Support pickling, so that a worker process can raise this error."""
        return Error, (self.code, self.message, self.next, self.status)

    def as_json(self) -> Json:
        return {"code": self.code, "message": self.message, "next": self.next}


def oversized() -> Error:
    return Error(
        "too_large",
        f"The request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB.",
        "Put the text in a file and cite the file.",
        USAGE,
    )


def os_error(failure: OSError) -> Error:
    cause = f"{failure.filename}: {failure.strerror}" if failure.filename else failure
    return Error("os_error", f"{cause}.", "Fix that, then try again.")


def encode(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def attach(bind_or_connect: Callable[[str], None], path: str) -> None:
    """Bind or connect to a socket, through a short symlink if the path is too long.

    A Unix socket address holds only about 100 bytes.
    """
    if len(os.fsencode(path)) < 100:
        return bind_or_connect(path)
    import tempfile

    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(os.path.dirname(path), f"{short}/to")
        return bind_or_connect(f"{short}/to/{os.path.basename(path)}")
