"""The facts behind `status`."""

from __future__ import annotations

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from agents_shim.protocol import Error, Json
from coordinatord.config import Config
from coordinatord.store.database import Store
from coordinatord.store.records import OPEN, State, Submission, Task
from coordinatord.views.entries import why_failed, with_caveat
from coordinatord.views.stages import command_for

RECENT = 50
BREACH_SHOWN_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Live:
    """What only a running daemon knows."""

    queue: Json
    progress: Mapping[int, Json] = field(default_factory=dict)
    changing: Mapping[int, frozenset[str]] = field(default_factory=dict)
    upcoming: Mapping[str, str] = field(default_factory=dict)
    problems: Sequence[Error] = ()
    checkout_behind: str | None = None
    tip: str | None = None


def overview(store: Store, config: Config | None, live: Live) -> Json:
    tasks = store.tasks.find(finished=None)
    latest = {task.id: last for task in tasks if (last := store.submissions.last(task_id=task.id))}
    wanted = (
        *latest.values(),
        *store.submissions.newest(RECENT),
        *store.submissions.find(state=OPEN),
    )
    listed = {each.id: each for each in wanted}
    runs = store.runs.find(result="running") if live.tip else []
    spares = store.worktrees.find(state="spare")
    rows = [_task(store, task, latest.get(task.id), live) for task in tasks]
    return {
        "target": str(config.target) if config else None,
        "tip": live.tip,
        "now": time.time(),
        "attention": [*_breaches(store), *_attention(config, live, rows, latest)],
        "queue": live.queue
        | {
            "running": [
                {"gate": r.gate, "purpose": r.purpose, "tasks": r.tasks, "started": r.started}
                for r in runs
            ]
        },
        "submissions": [_submission(each, live) for _, each in sorted(listed.items())],
        "tasks": rows,
        "overlaps": overlaps(tasks, live.changing),
        "counters": {
            name: {
                "next": live.upcoming.get(name),
                "reserved": store.tickets.count(series=name, state="reserved"),
            }
            for name in (config.series if config else ())
        },
        "totals": {state.value: store.submissions.count(state=state) for state in State}
        | {"flakes": store.submissions.total("flakes")},
        "worktrees": {
            "tasks": len(tasks),
            "spare": len(spares),
            "bytes_each": max((spare.size for spare in spares), default=None),
        },
    }


def _submission(submission: Submission, live: Live) -> Json:
    landing = submission.landing
    return {
        "id": submission.id,
        "task": submission.task,
        "state": submission.state.value,
        "reason": submission.reason,
        "commit": landing.commit if landing else submission.commit,
        "tickets": landing.tickets if landing else [],
        "review": submission.review,
        "flakes": submission.flakes,
        "submitted": submission.submitted,
        "decided": submission.decided,
        **live.progress.get(submission.id, {}),
    }


def _task(store: Store, task: Task, last: Submission | None, live: Live) -> Json:
    evidence = store.entries.last(task=task.name, kind="evidence", at__above=task.started)
    agent, changing = task.agent, live.changing.get(task.id)
    state = last.state.value if last else "working"
    if last and last.state in (State.LANDED, State.CANCELLED) and changing:
        state = "working"
    failure = store.plan_failure(task) if state not in OPEN else None
    return {
        "id": task.id,
        "task": task.name,
        "path": task.path,
        "branch": task.branch,
        "state": "failed" if failure else state,
        "failure": failure and why_failed(failure),
        "ticket": (last and last.landing and ", ".join(last.landing.tickets)) or task.ticket,
        "read_only": task.read_only,
        "started": task.started,
        "agent": ("ended" if agent.ended else "running") if agent and agent.pid else None,
        "vanished": not os.path.exists(os.path.join(task.path, ".git")),
        "unlanded": None if changing is None else len(changing),
        "evidence": evidence and with_caveat(evidence)[:200],
    }


def overlaps(tasks: Sequence[Task], changing: Mapping[int, frozenset[str]]) -> list[Json]:
    changers: defaultdict[str, list[str]] = defaultdict(list)
    for task in tasks:
        for path in changing.get(task.id, ()):
            changers[path].append(task.name)
    shared: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for path, names in changers.items():
        if len(names) > 1:
            shared[tuple(names)].append(path)
    return [{"tasks": names, "files": sorted(files)} for names, files in sorted(shared.items())]


def _item(kind: str, text: str, command: str | None, task: str | None = None) -> Json:
    return {"kind": kind, "task": task, "text": text, "command": command}


def _breaches(store: Store) -> Iterator[Json]:
    if (breach := store.fact("breach")) and time.time() - breach["at"] < BREACH_SHOWN_SECONDS:
        yield _item("breach", breach["text"], breach["next"])


def _attention(
    config: Config | None, live: Live, tasks: Sequence[Json], latest: Mapping[int, Submission]
) -> Iterator[Json]:
    queue = live.queue
    if queue["reason"]:
        yield _item(queue["state"], queue["reason"], queue["next"])
    if queue["state"] == "paused":
        yield _item("paused", "Nothing lands while the queue is paused.", "coordinatord resume")
    for problem in live.problems:
        kept = " The last good settings are in use." * (problem.code in ("bad_config", "no_config"))
        yield _item(problem.code, problem.message + kept, problem.next)
    if config and not config.gates:
        yield _item("no_gate", "There is no gate: work lands untested.", "Add a [[gate]].")
    for task in sorted(tasks, key=lambda task: task["state"] != "held"):
        name, word, last = task["task"], shlex.quote(task["task"]), latest.get(task["id"])
        if task["failure"]:
            yield _item("failed", task["failure"], f"coordinatord show {word}", name)
        elif last and task["state"] in ("held", "rejected"):
            yield _item(task["state"], last.message, command_for(last), name)
        if task["vanished"]:
            yield _item("vanished", "Its worktree is gone.", f"agents-shim start {word}", name)
        elif task["agent"] == "ended" and task["state"] == "working" and task["unlanded"]:
            text = "Its agent has ended, leaving work that was not submitted."
            yield _item("abandoned", text, f"cd {shlex.quote(task['path'])}", name)
    if config and live.checkout_behind:
        text = f"Your {config.target.branch} was left as it is: {live.checkout_behind}"
        yield _item("behind", text, "Commit or move what is in the way, then run `git pull`.")
