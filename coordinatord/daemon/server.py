"""The socket: one JSON line in, one JSON line out, with no client able to stall another."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import anyio
import msgspec
from anyio.abc import SocketListener, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from agents_shim import __version__
from agents_shim.protocol import (
    MAX_REQUEST_BYTES,
    USAGE,
    VERSION,
    Error,
    Json,
    attach,
    encode,
    oversized,
)
from coordinatord.daemon.api.base import Call, Operation, Word, all_operations
from coordinatord.daemon.wiring import Parts
from coordinatord.system.failures import as_error

MAX_CONNECTIONS = 2048
SILENT_SECONDS = 300.0
_HUNG_UP = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, OSError)
log = logging.getLogger("coordinatord")


class Request(msgspec.Struct):
    v: int
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
    op: Word
    args: dict[str, Any] = {}
    worktree: Word = ""


class Server:
    """Owns the socket and its connections."""

    def __init__(self, daemon: Parts, fence: Callable[[], None]) -> None:
        self._daemon, self._fence, self._path = daemon, fence, daemon.layout.socket
        self._operations = all_operations()
        self._connections = 0
        self._accepting = anyio.CancelScope()
        self._inode: int | None = None

    @property
    def is_bound(self) -> bool:
        return self._path.exists() and self._path.stat().st_ino == self._inode

    async def bind(self) -> None:
        """Listen, in place of whatever is at the path. Only the holder of the lock may."""
        self._fence()
        self._accepting.cancel()
        self._path.unlink(missing_ok=True)
        raw = socket.socket(socket.AF_UNIX)
        attach(raw.bind, str(self._path))
        self._path.chmod(0o600)
        self._inode = self._path.stat().st_ino
        raw.listen(MAX_CONNECTIONS)
        self._accepting = anyio.CancelScope()
        self._daemon.workers.spawn(
            self._accept, await SocketListener.from_socket(raw), self._accepting
        )

    def unbind(self) -> None:
        if self.is_bound:
            os.unlink(self._path)

    async def _accept(self, listener: SocketListener, scope: anyio.CancelScope) -> None:
        async with listener:
            with scope:
                while True:
                    try:
                        self._daemon.workers.spawn(self._serve, await listener.accept())
                    except (OSError, anyio.BrokenResourceError):
                        log.exception("Could not accept a connection")
                        await anyio.sleep(0.5)

    async def _serve(self, stream: SocketStream) -> None:
        self._connections += 1
        try:
            async with stream:
                with suppress(*_HUNG_UP):
                    await self._converse(stream, crowded=self._connections > MAX_CONNECTIONS)
        finally:
            self._connections -= 1

    async def _converse(self, stream: SocketStream, crowded: bool) -> None:
        lines = BufferedByteReceiveStream(stream)
        while True:
            try:
                with anyio.fail_after(1 if crowded else SILENT_SECONDS):
                    line = await lines.receive_until(b"\n", MAX_REQUEST_BYTES)
            except anyio.DelimiterNotFound:
                return await self._send(stream, _failure(oversized()))
            if crowded:
                busy = f"The daemon has {MAX_CONNECTIONS} connections open."
                return await self._send(stream, _failure(Error("busy", busy, "Try again later.")))
            await self._send(stream, await self._answer(line, stream, lines))

    async def _send(self, stream: SocketStream, reply: Json) -> None:
        with anyio.fail_after(SILENT_SECONDS):
            await stream.send(encode(reply))

    async def _answer(
        self, line: bytes, stream: SocketStream, lines: BufferedByteReceiveStream
    ) -> Json:
        id = None
        try:
            request, operation, arguments = self._parse(line)
            id = request.id
            self._fence()
            await self._daemon.reload()
            if earlier := self._daemon.batcher.earlier_answer(id):
                return {"id": id, "result": earlier}
            call = Call(self._daemon, id, request.worktree)
            if not operation.waits:
                return {"id": id, "result": await operation.handler(call, **arguments)}
            async with anyio.create_task_group() as group:
                group.start_soon(_cancel_on_hang_up, stream, lines, group.cancel_scope)
                result = await operation.handler(call, **arguments)
                group.cancel_scope.cancel()
                return {"id": id, "result": result}
            return _failure(Error("hung_up", "The caller hung up.", "Keep the socket open."), id)
        except Exception as failure:
            return _failure(as_error(failure), id)

    def _parse(self, line: bytes) -> tuple[Request, Operation, Json]:
        if len(line) >= MAX_REQUEST_BYTES:
            raise oversized()
        try:
            request = msgspec.json.decode(line, type=Request)
            # Any version may ping: that is how another install finds the process to stop.
            if request.v != VERSION and request.op != "ping":
                raise Error(
                    "version_mismatch",
                    f"The daemon ({__version__}) speaks protocol {VERSION}, not {request.v}.",
                    "coordinatord stop && coordinatord start",
                    USAGE,
                )
            if not (operation := self._operations.get(request.op)):
                raise ValueError(
                    f"this daemon ({__version__}) has no operation {request.op[:50]!r}"
                )
            arguments = msgspec.convert(request.args, operation.arguments)
        except (ValueError, RecursionError) as problem:
            raise Error(
                "bad_request",
                f"The request is malformed: {str(problem)[:300]}.",
                "Send valid UTF-8 within the stated limits; after an upgrade, restart the daemon.",
                USAGE,
            ) from None
        return request, operation, msgspec.structs.asdict(arguments)


async def _cancel_on_hang_up(
    stream: SocketStream, lines: BufferedByteReceiveStream, scope: anyio.CancelScope
) -> None:
    try:
        lines.feed_data(await stream.receive())
    except _HUNG_UP:
        scope.cancel()


def _failure(error: Error, id: str | None = None) -> Json:
    return {"id": id, "error": error.as_json(), "status": error.status}
