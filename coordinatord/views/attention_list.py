"""Lays out the list of what needs the operator, with which `status` and `report` both begin."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from agents_shim.protocol import Json
from agents_shim.text import some
from coordinatord.views import terminal
from coordinatord.views.terminal import bold, coloured, plain, span, wrap

OUTPUT_LINES = 4
_LABEL_CELLS = 9
_INDENT = _LABEL_CELLS + 4


def items(answer: Json, now: float) -> list[Json]:
    """Return an answer's `attention` and `overlaps`, each split into the parts that are shown."""
    overlaps = (
        {
            "kind": "overlap",
            "text": f"{some(each['tasks'], 3)} conflict in {some(each['files'], 3)}.",
            "command": f"coordinatord diff {shlex.quote(each['tasks'][-1])}",
        }
        for each in answer["overlaps"]
    )
    return [_parts(each, now) for each in (*answer["attention"], *overlaps)]


def _parts(item: Json, now: float) -> Json:
    cause, _, output = item["text"].partition("\n")
    label = item["kind"].removeprefix("bad_").replace("_", " ")
    return {
        "kind": item["kind"],
        "label": label if len(label) <= _LABEL_CELLS else "warning",
        "task": item.get("task"),
        "cause": f"{cause} (for {span(now - item['since'])})" if "since" in item else cause,
        "output": "\n".join(output.split("\n")[-OUTPUT_LINES:]),
        "steps": [step for step in (item.get("read"), item["command"]) if step],
    }


def lines(item: Json, cells: int) -> Iterator[str]:
    # In the queue, "waiting" is nothing to notice.
    margin, colour = " " * _INDENT, "held" if item["kind"] == "waiting" else item["kind"]
    text = f"{item['task']}: {item['cause']}" if item["task"] else item["cause"]
    first, *rest = wrap(text, cells - _INDENT)
    yield f"  {coloured(item['label'].ljust(_LABEL_CELLS), colour)}  {first}"
    yield from (margin + line for line in rest)
    if item["output"]:
        yield from terminal.quote(item["output"], _INDENT, cells)
    for step in item["steps"]:
        # A command stays on one line, so that it can be copied; a sentence wraps.
        parts = wrap(step, cells - _INDENT - 2) if step.endswith(".") else [plain(step)]
        for index, part in enumerate(parts):
            yield margin + ("  " if index else "→ ") + bold(part)
