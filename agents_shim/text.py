"""Makes text from agents and commands safe to store and to print."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache

TAIL_CHARACTERS = 4000
TAIL_LINES = 40


@cache
def _secret_pattern() -> re.Pattern[str]:
    secret_name = re.compile(r"(?i)(^|_)((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|PAT)(_|$)")
    values = {
        value
        for name, value in os.environ.items()
        if secret_name.search(name)
        and not name.startswith("GIT_CONFIG_")
        and len(value) >= 8
        and not os.path.exists(value)
    }
    longest_first = sorted(values, key=len, reverse=True)
    # A user name alone is no secret, except over HTTP, where it is often a token.
    in_urls = r"(?:(?<=http://)|(?<=https://)|(?<=://)(?=[^/\s@]*:))[^/\s]+(?=@)"
    return re.compile("|".join([*map(re.escape, longest_first), in_urls]))


def redact(text: str) -> str:
    """Hide credentials in URLs, and the values of this process's secret variables."""
    return _secret_pattern().sub("***", text)


def printable(text: str) -> str:
    """Escape characters that could move a terminal's cursor, reorder a line or start a new one."""
    if text.isprintable():
        return text
    return re.sub(
        r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda found: ascii(found[0])[1:-1],
        text,
    )


def quoted(text: str, margin: str = "  | ") -> str:
    """Prefix every line with a margin, so that it cannot be mistaken for the daemon's own text."""
    return "\n".join(margin + printable(line) for line in text.rstrip("\n").split("\n"))


def uncoloured(output: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", output).replace("\r\n", "\n")


def tail(output: str) -> str:
    """Return the end of a command's output, without colours or secrets."""
    plain = redact(uncoloured(output))
    end = "\n".join(plain.rstrip().split("\n")[-TAIL_LINES:])
    return end if len(end) <= TAIL_CHARACTERS else f"…{end[1 - TAIL_CHARACTERS :]}"


def some(names: Iterable[str], most: int = 5) -> str:
    """List the first few names and count the rest."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
