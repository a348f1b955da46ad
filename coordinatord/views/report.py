"""The facts behind `report`, and their text form."""

from __future__ import annotations

import json
import re
import shlex
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from agents_shim.protocol import Json
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.store.records import LogEntry, Submission
from coordinatord.views import terminal
from coordinatord.views.answers import operator_command
from coordinatord.views.entries import provenance, why_failed, with_caveat
from coordinatord.views.terminal import bold, clock, coloured, counted, dim, plain, span

EVIDENCE_SHOWN = 3
_NOTEWORTHY = ("blocked", "breach", "rewind", "warning", "plan")


def report(store: Store, since: float, now: float) -> Json:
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
        "failed": [
            *(_failed(store, each) for each in failed),
            *(
                _gave_up(store, each)
                for each in {e.task_id or e.task: e for e in logged["task_failed"]}.values()
            ),
        ],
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


def _failed(store: Store, submission: Submission) -> Json:
    last = store.submissions.last_of_task(submission.task_id)
    later = last if last and last.id != submission.id else None
    return {
        "task": submission.task,
        "state": submission.state.value,
        "stage": submission.reason and submission.reason.stage,
        "reason": submission.reason,
        "at": submission.decided,
        "message": submission.message,
        "output": "\n".join(
            [*submission.detail.get("lines", ()), submission.detail.get("output") or ""]
        ).strip(),
        "later": later.state.value if later else None,
        "command": None if later else operator_command(submission),
    }


def _gave_up(store: Store, entry: LogEntry) -> Json:
    message, _, output = why_failed(entry).partition("\n")
    task = store.tasks.get(entry.task_id or 0)
    later = store.submissions.last_of_task(task.id) if task and not task.plan_failure else None
    return {
        "task": entry.task,
        "state": "failed",
        "stage": entry.data["stage"],
        "reason": None,
        "at": entry.at,
        "message": message,
        "output": output,
        "later": later.state.value if later else None,
        "command": None if later else f"coordinatord show {shlex.quote(entry.task or '')}",
    }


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
    stuck = {each["task"] for each in facts["failed"] if not each["later"]}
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
    if facts["failed"]:
        yield f"\n{bold('Failed or held')}"
    for each in sorted(facts["failed"], key=lambda each: bool(each["later"])):
        later = f", and later {each['later']}" if each["later"] else ""
        yield f"  {plain(each['task'])}  {coloured(each['state'])} at {plain(each['stage'])}{later}"
        yield from paragraph(each["message"], 4)
        if each["command"]:
            yield f"    → {bold(plain(each['command']))}"
    if facts["landed"]:
        yield f"\n{bold('Landed')}"
    rows = [
        (
            clock(each["at"], "%H:%M"),
            ", ".join(each["tickets"]),
            each["task"],
            each["commit"][:7],
            ", ".join(filter(None, [f"waited {span(each['wait'])}", each["review"]])),
        )
        for each in facts["landed"]
    ]
    for line, each in zip(
        terminal.table(rows, (5, 14, 20, 7), cells), facts["landed"], strict=True
    ):
        yield line
        for note in each["notes"]:
            yield from paragraph(note, 9)
        for said in each["evidence"][-EVIDENCE_SHOWN:]:
            yield from terminal.quote(f"{said['text'][:300]} ({said['source'][:100]})", 9, cells)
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
