"""Gives any exception a name, a sentence and a next step."""

from __future__ import annotations

import logging

from agents_shim.protocol import Error, os_error


def as_error(failure: BaseException) -> Error:
    """Name the cause of a failure. One that has no known cause is a bug, and is logged as one."""
    # Callers do not use `except*`, since Python before 3.11.4 wraps what such a clause raises.
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, Error):
        return failure
    if isinstance(failure, OSError):
        return os_error(failure)
    logging.getLogger("coordinatord").error("A bug", exc_info=failure)
    return Error(
        "internal_error",
        f"The daemon hit a bug: {failure!r}.",
        "See daemon.log in the git folder's coordinatord/.",
    )
