"""Stands in for `go` or `cargo` on PATH, since neither can load a plugin."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from coordinatord.toolchains.runners.base import PLUGINS, GateRun


class Wrapper:
    """Notes that the program's `test` command has started, and in a probe adds its filters."""

    def __init__(self, run: GateRun, program: str) -> None:
        self._run, self._program = run, program
        self._folder = run.folder / program

    def install(self, wanted: Mapping[str, object]) -> dict[str, str]:
        """`wanted` is passed on to `plugins/narrow.py` in a probe."""
        real = shutil.which(self._program, path=self._run.environment.get("PATH", ""))
        if real is None or not Path(real).is_absolute():
            return {}
        self._folder.mkdir()
        narrow: list[str] = []
        if self._run.only is not None:
            wanted_file = self._folder / "wanted.json"
            wanted_file.write_text(json.dumps(wanted))
            narrow = [sys.executable, "-IS", str(PLUGINS / "narrow.py"), str(wanted_file)]
        lines = [
            "#!/bin/sh",
            f"coordinatord_folder={shlex.quote(str(self._folder))}",
            f'set -- {shlex.quote(real)} "$@"',
            f'run_tests() {{ exec {shlex.join(narrow)} "$@"; }}',
            (PLUGINS / "wrapper.sh").read_text("utf-8"),
        ]
        script = self._folder / self._program
        script.write_bytes(os.fsencode("\n".join(lines)))
        script.chmod(0o755)
        return self._run.prepended("PATH", self._folder)

    def has_started(self) -> bool:
        """Whether the gate has started tests. Until then, output comes from something else."""
        return (self._folder / "started").exists()
