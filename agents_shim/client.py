"""Sends requests to the daemon over its Unix socket."""

from __future__ import annotations

import json
import os
import socket
import time

from agents_shim.place import Place
from agents_shim.protocol import (
    MAX_REQUEST_BYTES,
    NO_DAEMON,
    UNDECIDED,
    VERSION,
    Error,
    Json,
    attach,
    encode,
    oversized,
)

RESTART_SECONDS = 4.0
# A long wait is worth keeping while the daemon is restarted or upgraded.
ABSENT_SECONDS = 60.0
# Longer than the daemon's own timeouts for creating a worktree and running its set-up command.
ANSWER_SECONDS = 3600.0
MAX_RECONNECTS = 100


class Client:
    """Sends requests on behalf of one worktree, and owns the timeouts and the retries."""

    def __init__(
        self, place: Place, patience: float = RESTART_SECONDS, limit: float = ANSWER_SECONDS
    ) -> None:
        """Wait `patience` seconds for a daemon to appear, and `limit` seconds for its answer."""
        self.place, self._patience, self._limit = place, patience, limit

    def call(self, op: str, /, **args: object) -> Json:
        """Send one request and return its result.

        If the daemon restarts, the request is sent again with the same id, so it takes effect only
        once. An argument named `timeout` is reduced by the time already spent.
        """
        request = {"v": VERSION, "id": os.urandom(12).hex(), "op": op, "args": args}
        request["worktree"] = self.place.worktree
        began, timeout = time.monotonic(), args.get("timeout")
        for _ in range(MAX_RECONNECTS):
            seconds = self._limit
            if isinstance(timeout, int | float):
                args["timeout"] = left = max(0.0, timeout - (time.monotonic() - began))
                seconds += left
            if reply := self._exchange(encode(request), seconds):
                if "error" in reply:
                    raise Error(**reply["error"], status=reply["status"])
                result: Json = reply["result"]
                return result
        raise no_daemon()

    def _exchange(self, line: bytes, seconds: float) -> Json | None:
        """Return the daemon's reply, or None if the connection closed before a full reply."""
        if len(line) > MAX_REQUEST_BYTES:
            raise oversized()
        with self._connect() as connection:
            connection.settimeout(seconds)
            try:
                connection.sendall(line)
                answer = connection.makefile("rb").readline()
            except TimeoutError:
                raise Error(
                    "no_answer",
                    f"The daemon gave no answer in {seconds:.0f} s.",
                    "coordinatord status",
                    UNDECIDED,
                ) from None
            except OSError:
                return None
        reply: Json | None = json.loads(answer) if answer.endswith(b"\n") else None
        return reply

    def _connect(self) -> socket.socket:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return _open_connection(self.place.socket)
            except PermissionError:
                raise Error(
                    "no_access",
                    f"This process may not connect to {self.place.socket}, as in a sandbox.",
                    "Call the coordinatord MCP tool of the same name, which runs outside the "
                    "sandbox. If there is no sandbox, run this as the daemon's user.",
                    NO_DAEMON,
                ) from None
            except OSError:
                if time.monotonic() >= deadline or not os.path.isdir(self.place.state):
                    raise no_daemon() from None
                time.sleep(0.05)


def _open_connection(path: str) -> socket.socket:
    """A sandbox may refuse either step: making the socket, or connecting it."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        attach(connection.connect, path)
    except OSError:
        connection.close()
        raise
    return connection


def no_daemon() -> Error:
    return Error(
        "no_daemon", "No daemon is running for this repository.", "coordinatord start", NO_DAEMON
    )
