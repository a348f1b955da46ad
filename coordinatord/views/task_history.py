"""Everything that happened to one task, for `show`."""

from __future__ import annotations

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from agents_shim.protocol import Error, Json
from agents_shim.text import some, uncoloured
from coordinatord.config import Config, in_force
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import LogEntry, Task
from coordinatord.system.layout import Layout
from coordinatord.views import entries, terminal
from coordinatord.views.attention import TaskNeeds
from coordinatord.views.terminal import bold, coloured, dim, plain, span


def _config(layout: Layout) -> Config | None:
    with suppress(Error):
        return in_force.load(layout)
    return None


def gather(store: Store, layout: Layout, task: Task) -> Json:
    runs = store.runs.of_task(task.id)
    submissions = store.submissions.of_task(task.id)
    # Choose the run whose log is shown. A failed run counts only if this task was the last in its
    # batch, since otherwise the failure may be another task's.
    own = [
        r
        for r in runs
        if r.result != "cancelled" and (r.result != "failed" or r.task_ids[-1] == task.id)
    ]
    log = layout.run_log(own[-1].id) if own else None
    config, last = _config(layout), store.submissions.last_of_task(task.id)
    return {
        "needs": None if task.finished else TaskNeeds(store, config, task, last).outcome(),
        "task": task.name,
        "failed": bool(task.plan_failure),
        "target": str(config.target) if config else task.base,
        "about": msgspec.to_builtins(task),
        "submissions": msgspec.to_builtins(submissions),
        "entries": msgspec.to_builtins(list(store.entries.after(0, [task.id]))),
        "runs": [msgspec.to_builtins(r) | {"log": str(layout.run_log(r.id))} for r in runs],
        "last_run": own[-1].id if own else None,
        "output": log.read_text(errors="replace") if log and log.exists() else None,
    }


def _output(text: str, cells: int) -> list[str]:
    """Quote a gate's output. In a pipe the lines are not wrapped, so that they can be searched."""
    return terminal.quote(uncoloured(text), 2, cells if sys.stdout.isatty() else sys.maxsize)


def follow(store: Store, layout: Layout, task: Task, alive: Callable[[], object]) -> Iterator[str]:
    """Yield its gates' output as it is written, until it has nothing in the queue or running."""
    read = {run.id: -1 for run in store.runs.of_task(task.id) if run.result != "running"}
    cells = terminal.width()
    while True:
        last, runs = store.submissions.last_of_task(task.id), store.runs.of_task(task.id)
        for run in (run for run in runs if read.get(run.id) != -1):
            if run.id not in read:
                yield bold(plain(f"Gate {run.gate} on {some(run.tasks)}"))
            new = b""
            with suppress(FileNotFoundError), layout.run_log(run.id).open("rb") as log:
                log.seek(read.get(run.id, 0))
                new = log.read()
            if new:
                yield from _output(new.decode(errors="replace"), cells)
            read[run.id] = read.get(run.id, 0) + len(new) if run.result == "running" else -1
        if not (last and last.state is State.QUEUED) and all(at == -1 for at in read.values()):
            yield plain(last.message if last else "It has submitted nothing.")
            return
        alive()
        time.sleep(0.2)


def render(told: Json) -> str:
    return "\n".join(_lines(told, terminal.width()))


def _lines(told: Json, cells: int) -> Iterator[str]:
    about, submissions = told["about"], told["submissions"]
    state = "finished" if about["finished"] else "working"
    state = "failed" if told["failed"] else submissions[-1]["state"] if submissions else state
    if state == "landed" and submissions[-1]["reverted_by"]:
        state = "reverted"
    yield f"{bold(plain(told['task']))}  {coloured(state)}"
    facts = {} if about["finished"] else {"Worktree": about["path"], "Branch": about["branch"]}
    facts["Ticket"] = about["ticket"]
    word = shlex.quote(told["task"])
    if submissions:
        last = submissions[-1]
        shown = f"git show {last['landing']['commit'][:10]}" if last["landing"] else None
        # A finished task has no branch left, but its submitted commit is kept.
        kept = f"git diff {told['target']}...{last['commit'][:10]}"
        facts["Diff"] = shown or (kept if about["finished"] else f"coordinatord diff {word}")
        facts["Subject"] = last["landing"] and last["landing"]["subject"]
        facts["Review"] = last["review"]
    if (needs := told["needs"]) and needs["read"]:
        choice = f", or coordinatord cancel {word}" if state == "held" else ""
        facts["Next"] = needs["command"] + choice
    for label, text in facts.items():
        if text:
            yield f"  {dim(label.ljust(8))}  {plain(text)}"
    if about["spec"]:
        yield f"\n{bold('Spec')}"
        yield from terminal.quote(about["spec"], 2, cells)
    yield f"\n{bold('History')}"
    for entry in msgspec.convert(told["entries"], list[LogEntry]):
        yield entries.as_text(entry, cells, with_task=False)
    if told["runs"]:
        yield f"\n{bold('Gate runs')}"
        rows = [
            (
                str(run["id"]),
                run["gate"],
                run["result"],
                span(run["seconds"]),
                ", ".join(run["tasks"]),
            )
            for run in told["runs"]
        ]
        yield from terminal.table(rows, (7, 20, 9, 4), cells)
    if told["output"]:
        yield "\n" + bold(f"Output of run {told['last_run']}")
        yield from _output(told["output"], cells)
