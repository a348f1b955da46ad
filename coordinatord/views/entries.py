"""Formats work-log entries as text and as Markdown.

An agent's words and a command's output are always quoted, with a margin or a code fence, so they
cannot be mistaken for an entry from the daemon or the operator.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from agents_shim.text import printable
from coordinatord.store.records import LogEntry
from coordinatord.views import terminal
from coordinatord.views.terminal import clock, coloured, dim, plain

_INDENT = 6


def provenance(entry: LogEntry) -> str:
    """Describe what the daemon recorded about the source of a piece of evidence."""
    data = entry.data
    about = f"at {(data.get('commit') or '?')[:10]}"
    if data.get("dirty"):
        about += " with uncommitted changes"
    if data.get("source_kind") == "run":
        ending = "timed out" if data["status"] is None else f"exited with status {data['status']}"
        return f"ran a command {about}, which {ending}"
    kind = "place that does not exist" if data.get("found") is False else data.get("source_kind")
    return f"cites a {kind or 'source'}, {about}"


def with_caveat(evidence: LogEntry) -> str:
    """Return an agent's statement, with a warning if its command failed or source is missing."""
    data = evidence.data
    if data.get("source_kind") == "run" and data["status"] != 0:
        return f"[its command failed] {evidence.text}"
    if data.get("found") is False:
        return f"[source not found] {evidence.text}"
    return evidence.text


def why_failed(failure: LogEntry) -> str:
    return f"{failure.text} {failure.data.get('output', '')}".strip()


def _headline(entry: LogEntry) -> str:
    if entry.author != "agent":
        return entry.text
    return f"the agent {provenance(entry)}:" if "source" in entry.data else "the agent says:"


def _quotations(entry: LogEntry) -> Iterator[str]:
    if entry.author == "agent":
        source = entry.data.get("source")
        yield entry.text + (f"\nsource: {source}" if source and source != entry.text else "")
    yield from filter(None, ["\n".join(entry.data.get("lines", ())), entry.data.get("output")])


def as_text(entry: LogEntry, cells: int, with_task: bool = True) -> str:
    task = f"[{plain(entry.task)}] " if entry.task and with_task else ""
    start = f"{entry.seq:>4}  {clock(entry.at, '%m-%d %H:%M:%S')}  "
    kind = entry.kind.ljust(9)
    indent = len(start) + len(kind) + 2
    first, *rest = terminal.wrap(task + _headline(entry), max(20, cells - indent))
    lines = [f"{dim(start)}{coloured(kind)}  {first}", *(" " * indent + line for line in rest)]
    for quotation in _quotations(entry):
        lines += terminal.quote(quotation, _INDENT, cells)
    return "\n".join(lines)


def as_markdown(entry: LogEntry) -> str:
    task = f" {_escape_markdown(entry.task)}:" if entry.task else ""
    headline = _escape_markdown(_headline(entry))
    lines = [f"- **{entry.seq} {entry.kind}** {clock(entry.at)}{task} {headline}"]
    for quotation in _quotations(entry):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", quotation))])
        body = (f"  | {printable(line)}" for line in quotation.split("\n"))
        lines += [f"  {fence}text", *body, f"  {fence}"]
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~#!$@]|:(?=//)", r"\\\g<0>", printable(text))
