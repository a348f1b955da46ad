"""Makes text from agents and commands safe to store and to print."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache

TAIL_CHARACTERS = 4000
TAIL_LINES = 40
_other_secrets: set[str] = set()


def secret_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables whose names say that they hold a secret."""
    secret_name = re.compile(r"(?i)(^|_)((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|PAT)(_|$)")
    return {
        name: value
        for name, value in variables.items()
        if secret_name.search(name)
        and not name.startswith("GIT_CONFIG_")
        and len(value) >= 8
        and not os.path.exists(value)
    }


def is_ordinary_text(value: str) -> bool:
    """Say whether a value could also occur by chance, as the password `postgres` does."""
    return bool(re.fullmatch(r"([A-Z]?[a-z]{1,14}|[A-Z]{1,14})([-_. ][A-Za-z]{1,14}){0,2}", value))


def also_hide(values: Iterable[str]) -> None:
    """Have `redact` hide these secrets too, though they are not in this process's environment."""
    if new := set(values) - _other_secrets:
        _other_secrets.update(new)
        _secret_pattern.cache_clear()


@cache
def _secret_pattern() -> re.Pattern[str]:
    secrets = [*secret_variables(os.environ).items(), *(("", each) for each in _other_secrets)]
    secrets.sort(key=lambda item: -len(item[1]))
    # An ordinary word is hidden only where it stands as the variable's value.
    values = [
        (f"(?<={re.escape(name)}=)" if is_ordinary_text(value) else "") + re.escape(value)
        for name, value in secrets
    ]
    # A user name alone is no secret, except over HTTP, where it is often a token.
    in_urls = r"(?:(?<=http://)|(?<=https://)|(?<=://)(?=[^/\s@]*:))[^/\s]+(?=@)"
    return re.compile("|".join([*values, in_urls]))


def redact(text: str) -> str:
    """Hide credentials in URLs, and the secrets that this process knows."""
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
