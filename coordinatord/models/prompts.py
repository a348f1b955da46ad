"""Builds prompts in which quoted text cannot be mistaken for instructions."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping


def compose(instructions: str, sections: Mapping[str, str]) -> str:
    """Join the instructions and the sections, with a marker line around each section.

    The marker is a hash of the sections, so no section can contain it and fake its own end.
    """
    marker = hashlib.sha256(ascii(sections).encode()).hexdigest()[:16]
    framed = (
        f"=== {marker} BEGIN {title}\n{text.rstrip(chr(10))}\n=== {marker} END {title}\n"
        for title, text in sections.items()
        if text
    )
    frame = f'Each section below lies between two lines that begin with "=== {marker}".'
    return "\n".join([f"{instructions.strip()}\n\n{frame}\n", *framed])


def ending_of(text: str, most: int) -> str:
    """Return the last `most` characters, with a note if the text was shortened."""
    if len(text) <= most:
        return text
    return f"[only the last {most} characters are shown]\n{text[len(text) - most :]}"


def start_of(text: str, most: int) -> str:
    """Return the first `most` characters, with a note if the text was shortened."""
    if len(text) <= most:
        return text
    return f"{text[:most]}\n[{len(text) - most} more characters are not shown]"
