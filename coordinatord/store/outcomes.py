"""Failures by whose they are: a submission's, nobody's, or the daemon's own."""

from __future__ import annotations

import logging
from typing import Any

from agents_shim.protocol import Error, os_error
from coordinatord.store.records import State

RESUBMIT = "commit, then run `agents-shim submit --wait`"


class Refusal(Exception):
    """The submission's own fault, or a reason for the operator to look at it first.

    `detail` goes to the agent as it is: `files`, `output` and `lines` are shown.
    """

    def __init__(
        self, reason: str, message: str, next: str, state: State = State.REJECTED, **detail: Any
    ) -> None:
        super().__init__(message)
        self.reason, self.message, self.state = reason, message, state
        self.detail = {**detail, "next": next}


def as_error(failure: BaseException) -> Error:
    """Name the cause of any failure; one that has no name is a bug, and is logged as such."""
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
