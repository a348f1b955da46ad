"""Lays out text for a terminal. Widths are in cells: a Chinese character takes two.

Only rich's measuring functions are used, because importing its console would double the time that
`status` takes.
"""

from __future__ import annotations

import math
import os
import shutil
import time
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import click
from rich.cells import cell_len, chop_cells, set_cell_size

from agents_shim.text import printable

_COLOURS = {
    "green": "landed running passed ok",
    "yellow": "held paused overlap behind flake suspected warning abandoned no_gate "
    "reserved skipped reverted",
    "red": "rejected blocked stopped failed vanished bad_config bad_counter task_failed "
    "declined breach",
    "cyan": "queued gating pushing reviewing",
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words.split()}
MARGIN = "| "


def width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def _styled(text: str, **style: object) -> str:
    return text if os.environ.get("NO_COLOR") or not style else click.style(text, **style)  # type: ignore[arg-type]


def bold(text: str) -> str:
    return _styled(text, bold=True)


def dim(text: str) -> str:
    return _styled(text, dim=True)


def coloured(text: str, word: str | None = None) -> str:
    """Colour the text for the state `word`. By default, the text itself names the state."""
    colour = _COLOUR_OF.get(word or text.strip())
    return _styled(text, fg=colour) if colour else text


def plain(text: str) -> str:
    return printable(text).replace("\t", "    ")


def fit(text: str, cells: int) -> str:
    """Escape control characters, then pad or shorten the text to exactly this width."""
    text = plain(text)
    if cell_len(text) > cells:
        text = set_cell_size(text, cells - 1) + "…"
    return set_cell_size(text, cells)


def wrap(text: str, cells: int) -> list[str]:
    if cell_len(text := plain(text)) <= cells:
        return [text]
    lines: list[str] = []
    for word in text.split(" "):
        if lines and cell_len(f"{lines[-1]} {word}") <= cells:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, cells) or [""]
    return lines


def quote(text: str, indent: int, cells: int) -> list[str]:
    """Wrap text from an agent or a command, and start every resulting line with a margin."""
    room = cells - indent - len(MARGIN)
    lines = (part for line in text.rstrip("\n").split("\n") for part in wrap(line, room))
    return [" " * indent + dim(MARGIN) + line for line in lines]


def table(rows: Sequence[Sequence[str]], most: Sequence[int], cells: int) -> list[str]:
    """Indent and align rows. `most` limits all columns but the last, which takes what is left."""
    distinct = [{row[column] for row in rows} for column in range(len(most))]
    widths = [
        min(limit, max((cell_len(plain(text)) for text in texts), default=0))
        for texts, limit in zip(distinct, most, strict=True)
    ]
    rest = cells - 2 - sum(each + 2 for each in widths if each)
    lines, cell = [], cache(lambda text, width: coloured(fit(text, width)))
    for *first, last in rows:
        parts = [cell(text, width) for text, width in zip(first, widths, strict=True) if width]
        if last and rest > 3:
            parts.append(dim(fit(last, rest).rstrip()))
        lines.append(("  " + "  ".join(parts)).rstrip())
    return lines


def clip(screen: str, cells: int, rows: int) -> str:
    """Keep the lines that fit, and say how many do not. A long line takes several rows."""
    lines = screen.split("\n")
    heights = [max(1, math.ceil(cell_len(click.unstyle(line)) / cells)) for line in lines]
    if sum(heights) <= rows:
        return screen
    fitting = sum(used < rows for used in accumulate(heights))
    note = f"… {counted(len(lines) - fitting, 'more line')}: coordinatord status"
    return "\n".join([*lines[:fitting], bold(note)])


def span(seconds: float) -> str:
    seconds = max(0.0, seconds)
    for unit, size, limit in (("s", 1, 90), ("m", 60, 90), ("h", 3600, 48)):
        if seconds < size * limit:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds / 86400:.0f}d"


def clock(moment: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.localtime(moment))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
