"""A reviewer's answer: its shape, its validation, and the rule that decides."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Annotated, Literal, get_args

import msgspec

from agents_shim.protocol import Json
from agents_shim.text import redact
from coordinatord.config.agents import Severity
from coordinatord.store.records import Finding
from coordinatord.system.patterns import relative

MAX_FINDINGS = 100
SEVERITIES: tuple[str, ...] = get_args(Severity)


def _object(**properties: Json) -> Json:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


# Spelt out, since the vendors accept only this strict subset of JSON Schema.
SCHEMA = _object(
    verdict={"type": "string", "enum": ["pass", "fail"]},
    findings={
        "type": "array",
        "items": _object(
            severity={"type": "string", "enum": list(SEVERITIES)},
            file={"type": ["string", "null"]},
            line={"type": ["integer", "null"]},
            text={"type": "string"},
        ),
    },
)


class _Claim(msgspec.Struct):
    severity: Severity
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=10_000)]
    file: Annotated[str, msgspec.Meta(max_length=4096)] | None = None
    line: int | None = None


class _Answer(msgspec.Struct):
    verdict: Literal["pass", "fail"]
    findings: Annotated[list[_Claim], msgspec.Meta(max_length=MAX_FINDINGS)]


def parse(text: str) -> list[Finding]:
    """Raise ValueError unless the whole text is one answer.

    It is never searched for one, since a reviewer may quote an answer from the diff.
    """
    fenced = re.fullmatch(r"(?s)\s*```(?:json)?\n(.*)```\s*", text)
    bare = fenced[1] if fenced else text
    try:
        answer = msgspec.json.decode(bare, type=_Answer)
        json.loads(bare, object_pairs_hook=_require_unique)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if answer.verdict == "fail" and not answer.findings:
        raise ValueError("it fails the change without a finding")
    return [
        Finding(c.severity, redact(c.text), redact(relative(c.file or "")) or None, c.line or None)
        for c in answer.findings
    ]


def _require_unique(pairs: list[tuple[str, object]]) -> None:
    """Decoders keep the last of two keys, which may come from a diff that was quoted carelessly."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("it gives a key twice")


def blocking(findings: Iterable[Finding], fail_on: Severity) -> list[Finding]:
    """Severity alone decides, whatever the reviewer's own verdict."""
    return [each for each in findings if rank(each) <= SEVERITIES.index(fail_on)]


def rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def describe(finding: Finding) -> str:
    place = f" {finding.file}" + f":{finding.line}" * bool(finding.line) if finding.file else ""
    doubt = "" if finding.verified else " (unverified: no such place)"
    return f"[{finding.severity}]{place}{doubt} {' '.join(finding.text.split())}"
