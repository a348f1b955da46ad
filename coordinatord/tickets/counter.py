"""Reads the counter file and changes its numbers in place, keeping every other byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[{}\[\]:,]|[^\s{}\[\]:,"]+')


class Unreadable(ValueError):
    """The counter file is invalid. The message continues a sentence that starts with its name."""


def _locate_numbers(content: bytes) -> Iterator[tuple[str, slice]]:
    """Yield each series' name, and the byte range of the digits of its `next` value."""
    try:
        document = json.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Unreadable("is not saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"is not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise Unreadable('is not an object such as {"SP": {"next": 152}}')
    keys: list[str | None] = []
    seen: set[str] = set()
    previous = b""
    for token in _TOKEN.finditer(content):
        if previous == b":" and keys[1:] == ["next"] and (series := keys[0]) is not None:
            if not (digits := re.fullmatch(rb'"?(\d{1,18})(\.0+)?"?', token[0])):
                raise Unreadable(f"has a `next` for {series} that is not a whole number")
            if series in seen:
                raise Unreadable(f"has two values of `next` for {series}")
            seen.add(series)
            yield series, slice(token.start() + digits.start(1), token.start() + digits.end(1))
        if token[0] in (b"{", b"["):
            keys.append(None)
        elif token[0] in (b"}", b"]"):
            keys.pop()
        elif token[0] == b":":
            keys[-1] = json.loads(previous)
        previous = token[0]


def read(content: bytes, expected: Iterable[str] = ()) -> dict[str, int]:
    """Return each series' next number.

    An `expected` series may be missing. If it is present with another spelling or structure, raise
    Unreadable.
    """
    numbers = {series: int(content[digits]) for series, digits in _locate_numbers(content)}
    keys = {key.strip().casefold(): key for key in json.loads(content)}
    for series in expected:
        if series not in numbers and (key := keys.get(series.casefold())):
            raise Unreadable(f'has "{key}", but not as "{series}": {{"next": NUMBER}}')
    return numbers


def write(content: bytes, numbers: Mapping[str, int]) -> bytes:
    """Set `next` for each of these series that the file has."""
    edited = bytearray(content)
    for series, digits in reversed(list(_locate_numbers(content))):
        if series in numbers:
            width = len(content[digits]) if content[digits].startswith(b"0") else 0
            edited[digits] = b"%0*d" % (width, numbers[series])
    return bytes(edited)
