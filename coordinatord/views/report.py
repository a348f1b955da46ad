"""The facts behind `report`, and their text form."""

from __future__ import annotations

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from agents_shim.protocol import Json
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import LogEntry, Submission
from coordinatord.views import attention_list, terminal
from coordinatord.views.answers import state_of
from coordinatord.views.attention import cause_of
from coordinatord.views.entries import provenance, why_failed, with_caveat
from coordinatord.views.terminal import bold, clock, coloured, counted, dim, plain, span

EVIDENCE_SHOWN = 3
_NOTEWORTHY = ("blocked", "breach", "rewind", "warning", "plan")


def report(store: Store, status: Json, since: float, now: float) -> Json:
    """What needs the operator comes from `status`, and so does not depend on the period."""
    decided = store.submissions.decided_since(since)
    landed = [each for each in decided if each.state is State.LANDED]
    failed = [each for each in decided if each.state in (State.REJECTED, State.HELD)]
    queued = store.submissions.in_state(State.QUEUED)
    runs = store.runs.started_since(since)
    logged: defaultdict[str, list[LogEntry]] = defaultdict(list)
    kinds = ("flake", "review", "advice", "writer", "task_failed", "finished", *_NOTEWORTHY)
    for entry in store.entries.of_kinds_since(kinds, since):
        logged[entry.kind].append(entry)
    waits = [each.decided - each.submitted for each in landed if each.decided]
    calls = [*logged["review"], *logged["advice"], *logged["writer"]]
    costs = [entry.data["cost"] for entry in calls if entry.data.get("cost") is not None]
    events = [entry for kind in _NOTEWORTHY for entry in logged[kind]]
    events += [entry for entry in logged["finished"] if entry.data["saved"]]
    return {
        "since": since,
        "until": now,
        "landed": [_landed(store, each) for each in sorted(landed, key=lambda s: s.decided or 0)],
        "attention": status["attention"],
        "overlaps": status["overlaps"],
        "failed": _failures(store, failed, logged["task_failed"], status["attention"]),
        "queued": [each.task for each in queued],
        "totals": {
            "median_wait": statistics.median(waits) if waits else None,
            "longest_wait": max(waits, default=None),
            "gate_runs": len(runs),
            "gate_seconds": sum(run.seconds for run in runs),
            "flakes": len(logged["flake"]),
            "cost": sum(costs) if costs else None,
        },
        "conflicts": _conflicts(failed),
        "flaky_tests": [
            {"test": test, "count": count}
            for test, count in Counter(
                t for e in logged["flake"] for t in e.data.get("lines", ())
            ).most_common()
        ],
        "events": [
            {"at": each.at, "kind": each.kind, "text": each.text}
            for each in sorted(events, key=lambda entry: entry.seq)
        ],
    }


def _landed(store: Store, submission: Submission) -> Json:
    assert submission.landing and submission.decided
    evidence = [
        each
        for each in store.entries.evidence_of(submission.task_id)
        if each.at < submission.decided
    ]
    return {
        "task": submission.task,
        "tickets": submission.landing.tickets,
        "commit": submission.landing.commit,
        "at": submission.decided,
        "wait": submission.decided - submission.submitted,
        "review": submission.review,
        "flakes": submission.flakes,
        "subject": submission.landing.subject,
        "reverted": bool(submission.reverted_by),
        "notes": submission.landing.notes,
        "evidence": [
            {
                "text": with_caveat(each),
                "source": each.data["source"],
                "provenance": provenance(each),
            }
            for each in evidence
        ],
    }


def _failures(
    store: Store,
    failed: Sequence[Submission],
    given_up: Sequence[LogEntry],
    attention: Sequence[Json],
) -> list[Json]:
    """List each failure once. One that still needs the operator has the command of its item."""
    last_given_up = {entry.task_id or entry.task: entry for entry in given_up}
    rows = []
    for each in failed:
        row = _failed(store, each)
        if not row["later"] and store.tasks[each.task_id].plan_failure:
            # The writer gave up on this very submission, which is one failure and not two.
            row |= {"state": "failed"} if last_given_up.pop(each.task_id, None) else {}
        rows.append(row)
    rows += [_gave_up(store, entry) for entry in last_given_up.values()]
    commands = {
        each["task"]: each["command"]
        for each in attention
        if each["kind"] in ("failed", "rejected", "held")
    }
    return [row | {"command": None if row["later"] else commands.get(row["task"])} for row in rows]


def _failed(store: Store, submission: Submission) -> Json:
    last = store.submissions.last_of_task(submission.task_id)
    later = state_of(last) if last and last.id != submission.id else None
    return {
        "task": submission.task,
        "state": submission.state.value,
        "stage": submission.reason and submission.reason.stage,
        "reason": submission.reason,
        "at": submission.decided,
        "message": submission.message,
        "cause": cause_of(submission),
        "output": "\n".join(
            [*submission.detail.get("lines", ()), submission.detail.get("output") or ""]
        ).strip(),
        "later": later or ("finished" if store.tasks[submission.task_id].finished else None),
    }


def _gave_up(store: Store, entry: LogEntry) -> Json:
    message, _, output = why_failed(entry).partition("\n")
    task = store.tasks.get(entry.task_id or 0)
    last = store.submissions.last_of_task(task.id) if task and not task.plan_failure else None
    return {
        "task": entry.task,
        "state": "failed",
        "stage": entry.data["stage"],
        "reason": None,
        "at": entry.at,
        "message": message,
        "cause": message,
        "output": output,
        "later": state_of(last) if last else "finished" if task and task.finished else None,
    }


def other_failures(facts: Json) -> list[Json]:
    """Return the failures that are not already listed as needing the operator."""
    return [each for each in facts["failed"] if not each["command"]]


def _conflicts(failed: Sequence[Submission]) -> list[Json]:
    files = Counter(f for s in failed if s.reason == "conflict" for f in s.detail.get("files", ()))
    return [{"file": f, "count": n, "advice": _advice(f)} for f, n in files.most_common(5)]


def _advice(path: str) -> str:
    name, quoted = path.rpartition("/")[2].lower(), json.dumps(path, ensure_ascii=False)
    if re.search(r"count.*\.json\Z", name):
        return f"If it holds the next numbers: [counter] file = {quoted}"
    if re.search(r"\.(json|xml|lock|map|sum)\Z|lock\.|index|generated", name):
        return f"If a command writes it: [[generated]] paths = [{quoted}]"
    return f"To keep a plan's tasks from changing it at once, give them: paths = [{quoted}]"


def figures(totals: Json) -> dict[str, str]:
    shown = {}
    if totals["median_wait"] is not None:
        shown = {
            "median wait": span(totals["median_wait"]),
            "longest wait": span(totals["longest_wait"]),
        }
    shown |= {"gate runs": str(totals["gate_runs"]), "gate time": span(totals["gate_seconds"])}
    shown |= {"flakes": str(totals["flakes"])}
    return shown | ({} if totals["cost"] is None else {"model cost": f"${totals['cost']:.2f}"})


def headline(facts: Json) -> str:
    stuck = attention_list.items(facts, facts["until"])
    parts = [f"{len(facts['landed'])} landed"]
    parts += [f"{len(stuck)} {'needs' if len(stuck) == 1 else 'need'} you"] if stuck else []
    parts += [f"{len(facts['queued'])} still queued"] if facts["queued"] else []
    return ", ".join(parts)


def render(facts: Json) -> str:
    if facts.get("html"):
        return f"{headline(facts)}. Wrote {plain(facts['html'])}"
    return "\n".join(_lines(facts, terminal.width()))


def _lines(facts: Json, cells: int) -> Iterator[str]:
    def paragraph(text: str, indent: int) -> Iterator[str]:
        return (" " * indent + line for line in terminal.wrap(text, cells - indent))

    yield f"{bold(headline(facts))}  {dim('since ' + clock(facts['since'], '%a %d %b %H:%M'))}"
    yield from paragraph(", ".join(f"{k} {v}" for k, v in figures(facts["totals"]).items()), 0)
    if items := attention_list.items(facts, facts["until"]):
        yield f"\n{bold('Needs attention')}"
    for item in items:
        yield from attention_list.lines(item, cells)
    if facts["landed"]:
        yield f"\n{bold('Landed')}"
    rows = [
        (
            clock(each["at"], "%H:%M"),
            ", ".join(each["tickets"]),
            each["task"],
            each["commit"][:7],
            "reverted" if each["reverted"] else "",
            ", ".join(filter(None, [f"waited {span(each['wait'])}", each["review"]])),
        )
        for each in facts["landed"]
    ]
    for line, each in zip(
        terminal.table(rows, (5, 14, 20, 7, 8), cells), facts["landed"], strict=True
    ):
        yield line
        for note in filter(None, [each["subject"], *each["notes"]]):
            yield from paragraph(note, 9)
        for said in each["evidence"][-EVIDENCE_SHOWN:]:
            source = "" if said["source"] in said["text"] else f" ({said['source'][:100]})"
            yield from terminal.quote(said["text"][:300] + source, 9, cells)
    if earlier := other_failures(facts):
        yield f"\n{bold('Other failures and holds')}"
    for each in earlier:
        later = f", and later {each['later']}" if each["later"] else ""
        yield f"  {plain(each['task'])}  {coloured(each['state'])} at {plain(each['stage'])}{later}"
        yield from paragraph(each["cause"], 4)
    if facts["conflicts"]:
        yield f"\n{bold('Files that conflict most')}"
    for each in facts["conflicts"]:
        yield f"  {plain(each['file'])}  {dim(counted(each['count'], 'conflict'))}"
        yield from paragraph(each["advice"], 4)
    if facts["flaky_tests"]:
        yield f"\n{bold('Flaky tests')}"
    for each in facts["flaky_tests"]:
        yield f"  {plain(each['test'])}  {dim(counted(each['count'], 'flake'))}"
    if facts["events"]:
        yield f"\n{bold('Also')}"
    for each in facts["events"][-10:]:
        first, *rest = terminal.wrap(each["text"], cells - 19)
        yield f"  {clock(each['at'], '%H:%M')}  {coloured(each['kind'].ljust(8))}  {first}"
        yield from (" " * 19 + line for line in rest)
