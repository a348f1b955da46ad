"""How a function becomes an operation, and what it is told of its caller."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, TypeVar

import msgspec

from agents_shim.protocol import USAGE, Error, Json
from coordinatord.daemon import api
from coordinatord.daemon.wiring import Parts
from coordinatord.store.records import Task

MAX_TEXT_CHARACTERS = 64 * 1024
Prose = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARACTERS)]
Word = Annotated[str, msgspec.Meta(max_length=4096)]
SessionId = Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]{0,127}\Z")]
Timeout = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Pid = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Json]])


@dataclass(frozen=True)
class Call:
    """One request, with the daemon that serves it."""

    daemon: Parts
    id: str
    worktree: str

    @property
    def caller(self) -> Task | None:
        """The task from whose worktree the request came. None means the operator."""
        return self.daemon.store.tasks.live_at(self.worktree) if self.worktree else None

    @property
    def task(self) -> Task:
        if task := self.caller:
            return task
        raise Error(
            "not_in_task",
            "This folder is not a task's worktree.",
            "Run `agents-shim start NAME`, and cd to the path that it prints.",
            USAGE,
        )

    def require_operator(self) -> None:
        if task := self.caller:
            raise Error(
                "operator_only",
                f"This is the operator's decision, and was asked from the worktree of {task.name}.",
                "The operator runs it from their own checkout.",
            )

    async def once(self, effect: Callable[[], Json]) -> Json:
        """Make a change durable together with its answer, however often the request comes."""
        return await self.daemon.batcher.once(self.id, effect)


@dataclass(frozen=True)
class Operation:
    handler: Callable[..., Awaitable[Json]]
    arguments: type[msgspec.Struct]
    waits: bool
    """It changes nothing that matters, so it is dropped when its caller hangs up."""


_operations: dict[str, Operation] = {}


def operation(name: str, waits: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _, *parameters = inspect.signature(handler, eval_str=True).parameters.values()
        fields = [
            (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in parameters
        ]
        arguments = msgspec.defstruct(name, fields, forbid_unknown_fields=True)
        _operations[name] = Operation(handler, arguments, waits)
        return handler

    return register


def all_operations() -> dict[str, Operation]:
    for module in pkgutil.iter_modules(api.__path__):
        import_module(f"{api.__name__}.{module.name}")
    return _operations
