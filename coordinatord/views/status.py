"""The `status` screen: what needs attention, the queue, the tasks and the counters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from agents_shim.protocol import Json
from agents_shim.text import some
from coordinatord.views import attention_list, terminal
from coordinatord.views.terminal import bold, coloured, counted, dim, plain, span, wrap

ROWS = 12
LANDED_ROWS = 5
_TASK_STATE_ORDER = (
    "held",
    "failed",
    "rejected",
    "working",
    "queued",
    "cancelled",
    "reverted",
    "landed",
)
_GATE_RUN_PHRASES = {
    "prefix": "on",
    "probe": "with only the failed tests, on",
    "rerun": "again on",
    "trial": "as a possible fix, on",
    "check": "as a check, on",
    "control": "on the target alone",
}
T = TypeVar("T")


def render(status: Json, everything: bool = False) -> str:
    screen = _Screen(status, terminal.width(), None if everything else ROWS)
    parts = (
        screen.title(),
        screen.attention(),
        screen.queue(),
        screen.tasks(),
        screen.landed(),
        screen.totals(),
    )
    return "\n\n".join(filter(None, map("\n".join, parts)))


class _Screen:
    """Formats one status answer for a terminal. Each public method yields one section's lines."""

    def __init__(self, status: Json, cells: int, rows: int | None) -> None:
        self._status, self._cells, self._max_rows = status, cells, rows

    def _hidden_rows_note(self, items: Sequence[T]) -> Iterator[str]:
        if self._max_rows and len(items) > self._max_rows:
            yield dim(f"  and {len(items) - self._max_rows} more: coordinatord status --all")

    def title(self) -> Iterator[str]:
        status, state = self._status, self._status["queue"]["state"]
        where = plain(status["target"] or "") + (
            f" at {status['tip'][:7]}" if status["tip"] else ""
        )
        note = f"pid {status['pid']}" if status["pid"] else "showing the last known state"
        yield f"{bold(where)}  {coloured(state)}  {dim(note)}"

    def attention(self) -> Iterator[str]:
        if items := attention_list.items(self._status, self._status["now"]):
            yield f"{bold('Needs attention')}  {dim(str(len(items)))}"
        for item in items[: self._max_rows]:
            yield from attention_list.lines(item, self._cells)
        yield from self._hidden_rows_note(items)

    def queue(self) -> Iterator[str]:
        now, running = self._status["now"], self._status["queue"]["running"]
        queued = [each for each in self._status["submissions"] if each["state"] == "queued"]
        queued.sort(key=lambda each: each.get("position", len(queued) + 1))
        yield f"{bold('Queue')}  {dim(f'{len(queued)} waiting' if queued else 'empty')}"
        for run in running:
            purpose = _GATE_RUN_PHRASES[run["purpose"]]
            what = f"{run['gate']} for {span(now - run['started'])}, {purpose}"
            line = terminal.fit(f"{what} {some(run['tasks'], 3)}", self._cells - 11).rstrip()
            yield f"  {coloured('running')}  {line}"
        if request := self._status["queue"].get("request"):
            yield f"  {coloured('request', 'running')}  {plain(request)}"
            if waits_for := self._status["queue"].get("request_waits_for"):
                yield f"           waits for {plain(waits_for)}"
        gated = {task for run in running if run["purpose"] != "check" for task in run["tasks"]}
        is_running = self._status["queue"]["state"] == "running"
        rows = [
            (
                str(each.get("position", "")),
                each["task"],
                "gating" if each["task"] in gated else each.get("stage", "waiting"),
                f"lands in about {span(each['wait'])}" if is_running and each.get("wait") else "",
                each["review"] or "",
            )
            for each in queued[: self._max_rows]
        ]
        yield from terminal.table(rows, (4, 28, 10, 20), self._cells)
        yield from self._hidden_rows_note(queued)

    def tasks(self) -> Iterator[str]:
        tasks = sorted(
            self._status["tasks"],
            key=lambda task: (_TASK_STATE_ORDER.index(task["state"]), task["id"]),
        )
        reviews = {each["task"]: each["review"] for each in self._status["submissions"]}
        yield f"{bold('Tasks')}  " + dim(f"{len(tasks)} live" if tasks else "none live")
        rows = []
        for task in tasks[: self._max_rows]:
            notes = [
                task.get("waits_for") and f"waits for {task['waits_for']}",
                "bumped" if task.get("bumped") else "",
                task.get("builds_on") and f"builds on {task['builds_on']}",
                "agent ended" if task["agent"] == "ended" else "",
                "read-only" if task["read_only"] else "",
                reviews.get(task["task"]),
                task["evidence"] and f"says: {task['evidence']}",
            ]
            age = span(self._status["now"] - task["started"]).rjust(3)
            note = ", ".join(filter(None, notes))
            rows.append((task["task"], task["state"], task["ticket"] or "", age, note))
        yield from terminal.table(rows, (24, 9, 14, 4), self._cells)
        yield from self._hidden_rows_note(tasks)

    def landed(self) -> Iterator[str]:
        landed = [each for each in self._status["submissions"] if each["state"] == "landed"]
        landed.sort(key=lambda each: each["decided"], reverse=True)
        if landed:
            yield f"{bold('Landed')}  {dim('newest first')}"
        rows = [
            (
                f"{span(self._status['now'] - each['decided'])} ago",
                each["task"],
                each["commit"][:7],
                "reverted" if each.get("reverted") else "",
                each.get("subject") or "",
            )
            for each in landed[: LANDED_ROWS if self._max_rows else None]
        ]
        yield from terminal.table(rows, (7, 24, 7, 8), self._cells)

    def totals(self) -> Iterator[str]:
        totals, worktrees = self._status["totals"], self._status["worktrees"]
        counters = [_counter(name, **each) for name, each in self._status["counters"].items()]
        size = worktrees["bytes_each"]
        facts = {
            "Counters": "; ".join(counters),
            "So far": f"{totals['landed']} landed, {totals['rejected']} rejected, "
            + counted(totals["flakes"], "flake"),
            "Worktrees": f"{worktrees['tasks']} in use, {worktrees['spare']} ready"
            + (f", about {max(1, size / 1e6):.0f} MB each when new" if size else ""),
        }
        for label, text in facts.items():
            for index, line in enumerate(wrap(text, self._cells - 11) if text else ()):
                yield (" " * 11 if index else bold(label.ljust(11))) + line


def _counter(series: str, next: str | None, reserved: int) -> str:
    text = f"{next} is next" if next else series
    # An id such as 0007 does not show its series.
    if series not in text:
        text += f" in {series}"
    return f"{text}, {reserved} reserved" if reserved else text
