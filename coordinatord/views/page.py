"""The report as one self-contained page, with a timeline."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import jinja2

from agents_shim.protocol import Json
from agents_shim.text import printable, some
from coordinatord.store.database import Store
from coordinatord.views import attention_list, report
from coordinatord.views.terminal import clock, counted, span

MAX_LANES = 80
TICKS = 5


class Mark(NamedTuple):
    kind: str
    start: float
    end: float
    title: str


def _lanes(store: Store, since: float, now: float) -> list[tuple[str, list[Mark]]]:
    slots: defaultdict[int, list[Mark]] = defaultdict(list)
    for run in store.runs.started_since(since):
        end = now if run.result == "running" else run.started + run.seconds
        title = f"{run.gate} {run.result} on {some(run.tasks) or 'the target'}, {span(run.seconds)}"
        slots[run.slot].append(Mark(run.result, run.started, end, title))
    lanes = [(f"gate slot {slot}", marks) for slot, marks in sorted(slots.items())]
    for task in store.tasks.active_since(since)[-MAX_LANES:]:
        marks, free_from = [], task.started
        for each in store.submissions.of_task(task.id):
            end = each.decided or now
            marks.append(Mark("working", free_from, each.submitted, "working"))
            marks.append(
                Mark("queued", each.submitted, end, f"queued {span(end - each.submitted)}")
            )
            if each.decided:
                marks.append(Mark(f"dot {each.state}", end, end, each.message))
            free_from = end
        marks = marks or [Mark("working", task.started, task.finished or -1, "working")]
        if marks := [mark for mark in marks if mark.end > since or mark.end < 0]:
            lanes.append((task.name, marks))
    return lanes


def render(store: Store, facts: Json, repository: str) -> str:
    lanes = _lanes(store, facts["since"], facts["until"])
    marks = [mark for _, lane in lanes for mark in lane]
    # The axis covers the time in which something happened, not the quiet hours around it.
    start = max(facts["since"], min((mark.start for mark in marks), default=0))
    end = max([start + 1, *(max(mark.start, mark.end) for mark in marks)])

    def percent(moment: float) -> float:
        return 100 * ((end if moment < 0 else max(start, moment)) - start) / (end - start)

    def as_text(value: object) -> object:
        return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value

    form = "%H:%M:%S" if end - start < 600 else "%H:%M" if end - start < 86400 else "%d %b %H:%M"
    pages = jinja2.Environment(autoescape=True, finalize=as_text, undefined=jinja2.StrictUndefined)
    pages.filters |= {"clock": clock, "span": span, "percent": percent, "counted": counted}
    return pages.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        facts,
        repository=repository,
        headline=report.headline(facts),
        figures=report.figures(facts["totals"]),
        needs=attention_list.items(facts, facts["until"]),
        outputs={each["task"]: each["output"] for each in facts["failed"] if each["command"]},
        other_failures=report.other_failures(facts),
        lanes=lanes,
        ticks=[clock(start + (end - start) * n / (TICKS - 1), form) for n in range(TICKS)],
    )
