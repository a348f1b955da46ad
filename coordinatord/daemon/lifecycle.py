"""The daemon's life: take the lock, recover, serve, and stop cleanly."""

from __future__ import annotations

import logging
import logging.handlers
import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
import filelock

from agents_shim import __version__
from agents_shim.protocol import NO_DAEMON, USAGE, Error
from agents_shim.text import printable, redact
from coordinatord.config.in_force import Settings
from coordinatord.daemon import file_events
from coordinatord.daemon.server import MAX_CONNECTIONS, Server
from coordinatord.daemon.wiring import Parts
from coordinatord.git import commands
from coordinatord.store.database import Store, is_whole
from coordinatord.system import children
from coordinatord.system.failures import as_error
from coordinatord.system.layout import Layout
from coordinatord.system.waiting import Bell, first_of

LOG_BYTES, OLD_LOGS = 5 * 1024 * 1024, 3
# Editors save in several steps.
SETTLE_SECONDS = 0.02
log = logging.getLogger("coordinatord")


class Daemon:
    """Owns the lock, the state file and the socket, from start to stop."""

    def __init__(self, layout: Layout, on_ready: Callable[[], None]) -> None:
        self._layout, self._on_ready = layout, on_ready
        self._settings = Settings(layout)
        self._held: dict[Path, int] = {}
        self._lost: Error | None = None

    def run(self) -> None:
        layout = self._layout
        layout.prepare()
        lock = filelock.FileLock(layout.lock, mode=0o600)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise Error(
                "already_running", "A daemon already serves this repository.", "coordinatord status"
            ) from None
        _prepare_process(layout)
        self._held = {layout.lock: layout.lock.stat().st_ino}
        try:
            store = Store(layout.database, self._fence)
            store.prepare(expect_data=layout.home_note.exists())
            self._held |= {file: file.stat().st_ino for file in store.files}
            layout.home_note.write_bytes(bytes(layout.checkout))
            try:
                anyio.run(self._serve, store)
            finally:
                store.close()
        except Exception as failure:
            error = as_error(failure)
            log.error("Stopped: %s", error)
            raise error from failure
        finally:
            lock.release()
        if self._lost:
            raise self._lost

    def _fence(self) -> None:
        """Raise, and stop, if another daemon could have started or our writes would go nowhere."""
        for path, inode in self._held.items():
            with suppress(OSError):
                stat = path.stat()
                if stat.st_ino == inode and (path != self._layout.database or is_whole(stat)):
                    continue
            self._lost = Error(
                "lost_state",
                f"{path} was deleted, moved or overwritten, so the daemon stopped.",
                "coordinatord start",
                NO_DAEMON,
            )
            log.error("%s", self._lost.message)
            self._stop.ring()
            raise self._lost

    async def _serve(self, store: Store) -> None:
        self._stop = Bell()
        if commands.installed_version() < commands.OLDEST_VERSION:
            raise Error("old_git", "This git is too old.", "Install git 2.38 or later.", USAGE)
        if store.facts.is_running.get():
            log.warning("The last daemon did not stop cleanly")
        children.take_over(self._layout.state / "children")
        await self._settings.open()
        store.facts.is_running.set(True)
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with anyio.create_task_group() as group:
                daemon = Parts(self._layout, self._settings, store, group)
                server = Server(daemon, self._fence)
                await first_of(
                    lambda: self._start_and_watch(daemon, server),
                    signals.__anext__,
                    self._stop.wait,
                )
                # Not after a failure: a socket that is left tells `run` to start a new daemon.
                server.unbind()
                group.cancel_scope.cancel()
        if not self._lost:
            store.facts.is_running.set(False)
        log.info("Stopped")

    async def _start_and_watch(self, daemon: Parts, server: Server) -> None:
        await daemon.start()
        await server.bind()
        log.info(
            "coordinatord %s serves %s as pid %d", __version__, self._layout.checkout, os.getpid()
        )
        self._on_ready()
        while True:
            await self._react_to_files(daemon, server)

    async def _react_to_files(self, daemon: Parts, server: Server) -> None:
        """Return when the settings name another target, since then another ref must be watched."""
        layout, target, bell = self._layout, daemon.config.target, Bell()
        ref = f"refs/remotes/{target}" if target.remote else target.ref
        # Git keeps a ref in a file of its name or, with reftable, in the tables of this list.
        changed = {layout.common / ref, layout.common / "reftable/tables.list"}
        changed |= {layout.config, layout.config.resolve(), daemon.shallow_boundary.file}
        removed, refs = {*self._held, layout.socket}, layout.common / "refs"
        with ExitStack() as stack:
            try:
                stack.enter_context(file_events.watching(changed, removed, refs, bell.ring))
            except OSError as error:
                text = f"Files cannot be watched ({error}); changes are seen at the next request."
                daemon.warnings.set("deaf", Error("deaf", text, "Raise the inotify limits."))
            while daemon.config.target == target:
                await bell.wait()
                await anyio.sleep(SETTLE_SECONDS)
                with suppress(Error):
                    self._fence()
                    if not server.is_bound:
                        log.warning("The socket was deleted; listening again")
                        await server.bind()
                    await daemon.reload(surely=True)
                    # Our own pushes move this ref too, and need no fetch.
                    if await daemon.home.operator_git.resolve(ref) not in {
                        None,
                        *daemon.publisher.expected,
                    }:
                        daemon.tip.request_refresh()
                    daemon.workers.spawn(daemon.shallow_boundary.undo_if_moved)


def tell_systemd(address: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def _prepare_process(layout: Layout) -> None:
    commands.forget_callers_repository()
    # Not the checkout, whose files a worker process could take for Python modules.
    os.chdir(layout.state)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * MAX_CONNECTIONS)), hard)
        )
    handler = logging.handlers.RotatingFileHandler(
        layout.log, maxBytes=LOG_BYTES, backupCount=OLD_LOGS, errors="backslashreplace"
    )
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.raiseExceptions = False
    log.addHandler(handler)
    log.setLevel(logging.INFO)
