"""How both programs begin and end. Importing click takes as long as all the rest of a call."""

from __future__ import annotations

import gc
import io
import json
import sys
from collections.abc import Callable, Mapping

from agents_shim.client import Client
from agents_shim.protocol import Error, Json, os_error
from agents_shim.rendering import explain, say

INTERRUPTED = 130


def enter(
    plain: Mapping[str, tuple[str, ...]], client: Callable[[], Client], in_full: Callable[[], int]
) -> None:
    """Send a command that has no options straight to the daemon, and leave any other to click.

    `plain` maps each such command to its operation and the names of its arguments.
    """
    gc.set_threshold(50_000)  # Importing makes many objects and no garbage.
    words = sys.argv[1:]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    name, *values = words[:1] + [word for word in words[1:] if word != "--json"] or [""]
    op, *names = plain.get(name, ("",))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if op and len(values) == len(names) and not any(v.startswith("-") for v in values):
            answer = client().call(op, **dict(zip(names, values, strict=True)))
            status = conclude(answer, json.dumps if as_json else say, print)
        else:
            status = in_full()
    except (Error, OSError) as failure:
        error = failure if isinstance(failure, Error) else os_error(failure)
        text = json.dumps({"error": error.as_json()}) if as_json else explain(error)
        print(text, file=sys.stdout if as_json else sys.stderr)
        status = error.status
    except KeyboardInterrupt:
        status = INTERRUPTED
    # Spares the interpreter a last walk over every object: some milliseconds of each call.
    gc.freeze()
    sys.exit(status)


def conclude(answer: Json, render: Callable[[Json], str], echo: Callable[[str], None]) -> int:
    """Show an answer, and return the exit status that it holds."""
    status: int = answer.pop("exit", 0)
    if text := render(answer):
        echo(text)
    return status
