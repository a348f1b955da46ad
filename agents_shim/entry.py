"""Start-up and exit for both programs. Simple commands skip click, which is slow to import."""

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
    fast_commands: Mapping[str, tuple[str, ...]],
    client: Callable[[], Client],
    run_with_click: Callable[[], int],
) -> None:
    """Run the command in `sys.argv`, then exit.

    A command in `fast_commands` that has no options except --json goes straight to the daemon. That
    mapping gives each command's operation and argument names. Click handles everything else.
    """
    gc.set_threshold(50_000)  # Imports create many objects but no garbage, so collect less often.
    words = sys.argv[1:]
    as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
    name = words[0] if words else ""
    values = [word for word in words[1:] if word != "--json"]
    op, *names = fast_commands.get(name, ("",))
    has_options = any(value.startswith("-") for value in values)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if op and len(values) == len(names) and not has_options:
            answer = client().call(op, **dict(zip(names, values, strict=True)))
            status = conclude(answer, json.dumps if as_json else say, print)
        else:
            status = run_with_click()
    except (Error, OSError) as failure:
        error = failure if isinstance(failure, Error) else os_error(failure)
        text = json.dumps({"error": error.as_json()}) if as_json else explain(error)
        print(text, file=sys.stdout if as_json else sys.stderr)
        status = error.status
    except KeyboardInterrupt:
        status = INTERRUPTED
    # Skip the garbage collection at exit, which would add several milliseconds to each call.
    gc.freeze()
    sys.exit(status)


def conclude(answer: Json, render: Callable[[Json], str], echo: Callable[[str], None]) -> int:
    """Show an answer, and return the exit status that it holds."""
    status: int = answer.pop("exit", 0)
    if text := render(answer):
        echo(text)
    return status
