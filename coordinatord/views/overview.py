"""Collects the data that `status` shows, from the database and from the running daemon."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from agents_shim.protocol import Error, Json
from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import Run, Submission, Task, Wait
from coordinatord.system import inspection
from coordinatord.views.answers import state_of
from coordinatord.views.attention import TaskNeeds, item
from coordinatord.views.entries import with_caveat
from coordinatord.views.lenders import builds_on

RECENT = 50
BREACH_SHOWN_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Live:
    """What only a running daemon knows."""

    queue: Json
    """The queue's state and, if it is blocked or stopped, the reason and the next step."""
    progress: Mapping[int, Json] = field(default_factory=dict)
    """By submission id: how far it has got in the queue."""
    changing: Mapping[int, frozenset[str]] = field(default_factory=dict)
    """By task id: the files in which the task has changes that have not landed."""
    uncommitted: Mapping[int, frozenset[str]] = field(default_factory=dict)
    heads: Mapping[int, str] = field(default_factory=dict)
    """By task id: the commit that its worktree is at."""
    overlaps: Sequence[Json] = ()
    """The groups of tasks that conflict with each other, each with the files."""
    upcoming: Mapping[str, str] = field(default_factory=dict)
    """By series name: the ticket that the next reservation would get."""
    problems: Sequence[Error] = ()
    checkout_behind: Error | None = None
    """Why the operator's branch could not be fast-forwarded, if it could not."""
    tip: str | None = None
    """The target's tip. None if no daemon is running."""
    overdue: Collection[int] = ()
    """The ids of the runs that have taken far longer than usual."""


def overview(store: Store, config: Config | None, live: Live) -> Json:
    tasks = store.tasks.live()
    latest = {task.id: last for task in tasks if (last := store.submissions.last_of_task(task.id))}
    wanted = (
        *latest.values(),
        *store.submissions.recent(RECENT),
        *store.submissions.in_state(State.QUEUED),
        *store.submissions.in_state(State.HELD),
    )
    listed = {each.id: each for each in wanted}
    # With no daemon, a run that is stored as running was interrupted, so it is not shown.
    runs = store.runs.running() if live.tip else []
    spares = store.worktrees.spares()
    rows = [_task(store, task, latest.get(task.id), live) for task in tasks]
    return {
        "target": str(config.target) if config else None,
        "tip": live.tip,
        "now": time.time(),
        "attention": [
            *_breaches(store),
            *_overdue(runs, live),
            *_about_the_queue(config, live),
            *_about_tasks(store, config, live, tasks, latest),
            *_behind(config, live),
        ],
        "queue": live.queue
        | {
            "running": [
                {"gate": r.gate, "purpose": r.purpose, "tasks": r.tasks, "started": r.started}
                for r in runs
            ]
        },
        "submissions": [_submission(each, live) for _, each in sorted(listed.items())],
        "tasks": rows,
        "overlaps": list(live.overlaps),
        "counters": {
            name: {
                "next": live.upcoming.get(name),
                "reserved": store.tickets.count_reserved(name),
            }
            for name in (config.series if config else ())
        },
        "totals": {state.value: store.submissions.count_in_state(state) for state in State}
        | {"flakes": store.submissions.count_flakes()},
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
        "subject": landing.subject if landing else None,
        "reverted": bool(submission.reverted_by),
        "submitted": submission.submitted,
        "decided": submission.decided,
        **live.progress.get(submission.id, {}),
    }


def _task(store: Store, task: Task, last: Submission | None, live: Live) -> Json:
    evidence = next(iter(store.entries.evidence_of(task.id, limit=1)), None)
    agent, changing = task.agent, live.changing.get(task.id)
    state = state_of(last) if last else "working"
    if last and last.state in (State.LANDED, State.CANCELLED) and changing:
        state = "working"
    failure = None if last and last.state.is_open else task.plan_failure
    return {
        "id": task.id,
        "task": task.name,
        "path": task.path,
        "branch": task.branch,
        "state": "failed" if failure else state,
        "failure": failure and f"Failed at the {failure.stage} stage. {failure.message}",
        "ticket": (last and last.landing and ", ".join(last.landing.tickets)) or task.ticket,
        "read_only": task.read_only,
        "bumped": bool(task.bumped),
        "waits_for": wait.kind if (wait := _current_wait(task)) else None,
        "builds_on": builds_on(store, task),
        "subject": last.landing.subject if last and last.landing else None,
        "started": task.started,
        "agent": ("ended" if agent.ended else "running") if agent and agent.pid else None,
        "vanished": not os.path.exists(os.path.join(task.path, ".git")),
        "unlanded": None if changing is None else len(changing),
        "evidence": evidence and with_caveat(evidence)[:200],
    }


def _current_wait(task: Task) -> Wait | None:
    if not (agent := task.agent) or agent.ended or not (wait := agent.wait):
        return None
    # No hook says that a permission was given, and a command may then run for a long time.
    if agent.pid and wait.command and inspection.has_started(agent.pid, wait.command, wait.since):
        return None
    return wait


def _breaches(store: Store) -> Iterator[Json]:
    if (breach := store.facts.breach.get()) and time.time() - breach.at < BREACH_SHOWN_SECONDS:
        yield item("breach", breach.text, breach.next)


def _overdue(runs: Sequence[Run], live: Live) -> Iterator[Json]:
    for run in (each for each in runs if each.id in live.overdue):
        text = (
            f"Gate {run.gate} has run far longer than usual on "
            f"{some(run.tasks) or 'the target'}, and may hang."
        )
        yield item(
            "overdue",
            text,
            f"coordinatord show {shlex.quote(run.tasks[-1])} --follow" if run.tasks else None,
        )


def _about_the_queue(config: Config | None, live: Live) -> Iterator[Json]:
    queue = live.queue
    if queue["reason"]:
        yield item(queue["state"], queue["reason"], queue["next"])
    if queue["state"] == "paused":
        yield item("paused", "Nothing lands while the queue is paused.", "coordinatord resume")
    for problem in live.problems:
        kept = (
            " The last good settings are in use."
            if problem.code in ("bad_config", "no_config")
            else ""
        )
        yield item(problem.code, problem.message + kept, problem.next)
    if config and not config.all_gates:
        yield item("no_gate", "There is no gate: work lands untested.", "Add a [[gate]].")


def _about_tasks(
    store: Store,
    config: Config | None,
    live: Live,
    tasks: Sequence[Task],
    latest: Mapping[int, Submission],
) -> list[Json]:
    items: list[Json] = []
    for task in tasks:
        needs = TaskNeeds(store, config, task, latest.get(task.id))
        wait, outcome = _current_wait(task), needs.outcome()
        is_explained = outcome and outcome["kind"] in ("failed", "rejected")
        left = needs.vanished() or (None if is_explained else _stranded(needs, live))
        items += filter(None, [needs.wait(wait) if wait else None, outcome, left])
    # First what only the operator can set going again.
    return sorted(items, key=lambda each: (each["kind"] != "waiting", each["kind"] != "held"))


def _stranded(needs: TaskNeeds, live: Live) -> Json | None:
    task, last = needs.task, needs.last
    if task.read_only or not (task.agent and task.agent.ended):
        return None
    if not (live.tip or last):  # Only the daemon looks into worktrees.
        return needs.ended_without_submitting()
    was_withdrawn = last and last.state is State.CANCELLED and not last.detail.get("by_operator")
    is_submitted = last and last.commit == live.heads.get(task.id) and not was_withdrawn
    unsubmitted = frozenset() if is_submitted else live.changing.get(task.id, frozenset())
    return needs.stranded(unsubmitted, live.uncommitted.get(task.id, frozenset()))


def _behind(config: Config | None, live: Live) -> Iterator[Json]:
    if config and (cause := live.checkout_behind):
        text = f"Your {config.target.branch} is behind {config.target}. {cause.message}"
        yield item("behind", text, cause.next)
