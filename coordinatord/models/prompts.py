"""Sets other people's text inside a prompt, so that it cannot pass for an instruction."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping


def compose(instructions: str, sections: Mapping[str, str]) -> str:
    """The mark is a hash of the sections, so none of them can contain it."""
    mark = hashlib.sha256(ascii(sections).encode()).hexdigest()[:16]
    framed = (
        f"=== {mark} BEGIN {title}\n{text.rstrip(chr(10))}\n=== {mark} END {title}\n"
        for title, text in sections.items()
        if text
    )
    frame = f'Each section below lies between two lines that begin with "=== {mark}".'
    return "\n".join([f"{instructions.strip()}\n\n{frame}\n", *framed])


def ending_of(text: str, most: int) -> str:
    """Keep the end of a text, and say so if that is not all."""
    if len(text) <= most:
        return text
    return f"[only the last {most} characters are shown]\n{text[len(text) - most :]}"


def start_of(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most]}\n[{len(text) - most} more characters are not shown]"
