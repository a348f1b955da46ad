"""Finds the files that matter to a question."""

from __future__ import annotations

from pathlib import Path

import anyio
import anyio.to_process

from agents_shim.protocol import USAGE, Error, Json
from agents_shim.text import some
from coordinatord import search
from coordinatord.daemon.api.base import Call, Prose, operation

# The first query builds the index.
SEARCH_SECONDS = 900.0
# One worker process: the index has one writer, and its work never holds our interpreter's lock.
_one_at_a_time = anyio.CapacityLimiter(1)


@operation("context")
async def context(call: Call, query: Prose) -> Json:
    if not query.strip():
        raise Error("usage", "The query is empty.", "agents-shim context --help", USAGE)
    daemon, layout = call.daemon, call.daemon.layout
    task = call.caller
    folder, revision = (Path(task.path), None) if task else (layout.checkout, daemon.tip.commit)
    with anyio.move_on_after(SEARCH_SECONDS) as limit:
        found = await anyio.to_process.run_sync(
            search.search,
            layout.state / "index.db",
            folder,
            revision,
            query,
            cancellable=True,
            limiter=_one_at_a_time,
        )
    if limit.cancelled_caught:
        raise Error("timeout", "The search did not end in time.", "Use `git grep` meanwhile.")
    changes = await daemon.activity.of_live_tasks(patience=0.05)
    others = [each for each in daemon.store.tasks.live() if each != task and each.id in changes]
    for file in found["files"]:
        file["changed_by"] = [t.name for t in others if file["path"] in changes[t.id].files]
    missing = f" Not found: {some(found['missing'], 10)}." if found["missing"] else ""
    headline = "The most relevant files, best first." if found["files"] else "Nothing is relevant."
    return {**found, "message": headline + missing, "lines": [*map(_line, found["files"])]}


def _line(file: Json) -> str:
    ranges = ",".join(f"{first}-{last}" for first, last in file["lines"])
    rivals = f"; being changed by {some(file['changed_by'])}" if file["changed_by"] else ""
    return (
        f"{file['score']:.2f}  {file['path']}{':' if ranges else ''}{ranges}  "
        f"{file['reason']}{rivals}"
    )
