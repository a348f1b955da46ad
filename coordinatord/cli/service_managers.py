"""The files and commands with which systemd, or launchd on macOS, runs a repository's daemon."""

from __future__ import annotations

import json
import os
import plistlib
import re
import shlex
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from agents_shim.place import Place
from agents_shim.protocol import Error
from coordinatord.cli.daemon import SERVE, START_SECONDS, STOP_SECONDS, running
from coordinatord.system import processes
from coordinatord.system.layout import Layout

TEMPLATE = "coordinatord@.service"


class ManagerFailed(Error):
    def __init__(self, message: str, next: str, exit_status: int | None = None) -> None:
        super().__init__("service_failed", message.rstrip(), next)
        self.exit_status = exit_status


class Service(ABC):
    """One repository's daemon, as a service manager knows it."""

    name: str
    own_file: Path
    """The one file that no other repository shares."""
    advice: str | None = None

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @property
    def is_installed(self) -> bool:
        return self.own_file.exists()

    @abstractmethod
    def files(self) -> dict[Path, bytes]: ...

    @abstractmethod
    def enable(self) -> None:
        """Have the manager read the files, without starting the daemon."""

    @abstractmethod
    def start(self) -> None:
        """Return once the daemon answers. A manager's word that it has started is not enough."""

    @abstractmethod
    def unload(self) -> None: ...

    def _answers(self, patience: float = 0) -> bool:
        return bool(running(Place(str(self._layout.checkout)), patience))


class Systemd(Service):
    advice = "To keep it running after you log out: loginctl enable-linger"

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        config = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        self._folder = Path(config, "systemd/user")
        self._enabled_by_hand = self._find_unit_named_after_checkout()
        self.name = self._enabled_by_hand or f"coordinatord@{layout.name}.service"
        self.own_file = self._folder / f"{self.name}.d/repository.conf"

    def _find_unit_named_after_checkout(self) -> str | None:
        for link in self._folder.glob("default.target.wants/coordinatord@*.service"):
            # This undoes `systemd-escape --path`.
            escaped = os.fsencode(link.stem.partition("@")[2].replace("-", "/"))
            path = re.sub(rb"\\x([0-9a-f]{2})", lambda code: bytes([int(code[1], 16)]), escaped)
            if Path("/", os.fsdecode(path)).resolve() == self._layout.checkout:
                return link.name
        return None

    @property
    def is_installed(self) -> bool:
        return bool(self._enabled_by_hand) or super().is_installed

    def files(self) -> dict[Path, bytes]:
        def quoted(word: str) -> str:
            return json.dumps(word, ensure_ascii=False).replace("%", "%%")

        settings = [
            "[Service]",
            f"WorkingDirectory={str(self._layout.checkout).replace('%', '%%')}",
            f"Environment={quoted('PATH=' + os.environ['PATH'])}",
            "ExecStart=",
            # The colon keeps systemd from reading a $ as a variable.
            f"ExecStart={' '.join(map(quoted, [':' + SERVE[0], *SERVE[1:]]))}",
        ]
        return {
            self._folder / TEMPLATE: Path(__file__).with_name(TEMPLATE).read_bytes(),
            self.own_file: os.fsencode("\n".join(settings) + "\n"),
        }

    def enable(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.name)

    def start(self) -> None:
        see_log = f"See `journalctl --user -u {shlex.quote(self.name)}`."
        # The first start does nothing if systemd has not yet noticed that the last daemon ended.
        for _ in range(2):
            # After too many starts, systemd refuses another until this is run. It fails for a unit
            # that is not loaded, which is harmless.
            with suppress(ManagerFailed):
                _run("systemctl", "--user", "reset-failed", self.name)
            _run("systemctl", "--user", "start", self.name, advice=see_log)
            if self._answers():
                return
        raise ManagerFailed(f"systemd started {self.name}, but no daemon answers.", see_log)

    def unload(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self.name)


class Launchd(Service):
    # More than the ten seconds for which launchd may hold back a job that has only just ended.
    ANSWER_SECONDS = 30.0
    # The exit statuses of `bootstrap` while the `bootout` before it is still in progress.
    _BUSY = (5, 37)

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.name, self._domain = f"coordinatord.{layout.name}", f"gui/{os.getuid()}"
        self.own_file = Path.home() / f"Library/LaunchAgents/{self.name}.plist"
        self._was_unloaded = False

    def files(self) -> dict[Path, bytes]:
        agent = {
            "Label": self.name,
            "ProgramArguments": [*SERVE, "--launchd"],
            "WorkingDirectory": str(self._layout.checkout),
            "EnvironmentVariables": {"PATH": os.environ["PATH"]},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            # Every other type throttles the processor and the disk, for the gates too.
            "ProcessType": "Interactive",
            "StandardErrorPath": str(self._layout.crash_log),
        }
        return {self.own_file: plistlib.dumps(agent)}

    def enable(self) -> None:
        # A job that was once disabled stays so, and `bootstrap` then fails with status 5.
        _run("launchctl", "enable", f"{self._domain}/{self.name}")

    def start(self) -> None:
        self._launch()
        if not self._answers(self.ANSWER_SECONDS):
            raise ManagerFailed(
                f"launchd started {self.name}, but no daemon answers. macOS keeps such jobs out of "
                "Documents, Desktop, Downloads and external disks.",
                f"See {self._layout.crash_log}. If the repository or this installation is in such "
                "a place, move it.",
            )

    def _launch(self) -> None:
        if not self._was_unloaded:
            with suppress(ManagerFailed):  # This fails unless the job is loaded.
                return _run("launchctl", "kickstart", f"{self._domain}/{self.name}")
        deadline = time.monotonic() + STOP_SECONDS
        while True:
            try:
                return _run("launchctl", "bootstrap", self._domain, str(self.own_file))
            except ManagerFailed as failure:
                if failure.exit_status not in self._BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def unload(self) -> None:
        self._was_unloaded = True
        _run("launchctl", "bootout", f"{self._domain}/{self.name}")


def service_of(layout: Layout) -> Service:
    return Launchd(layout) if sys.platform == "darwin" else Systemd(layout)


def _run(*argv: str, advice: str = "Run this in a login session.") -> None:
    done = anyio.run(partial(processes.run, argv, Path.home(), timeout=START_SECONDS + 30))
    if not done.ok:
        text = f"`{shlex.join(argv)}` {done.ending}.\n{done.tail}"
        raise ManagerFailed(text, advice, done.status)
