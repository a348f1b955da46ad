"""Keeps a Mac from going to sleep while there is work, since it does so even under load."""

from __future__ import annotations

import math
import sys
from pathlib import Path

import anyio

from coordinatord.system import processes

COMMAND = ("/usr/bin/caffeinate", "-i") if sys.platform == "darwin" else ()


async def stay_awake() -> None:
    """Prevent idle sleep until this is cancelled. It never returns."""
    if COMMAND:
        await processes.run(COMMAND, Path("/"), timeout=math.inf)
    await anyio.sleep_forever()
