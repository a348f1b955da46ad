"""Splits JSON and TOML into items, one level at a time, and keeps every character."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from coordinatord.landing.candidates.resolve.versions import NeedsJudgement

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|' + r"'''.*?'{3,5}|"
    r'"(?:\\.|[^"\\\n])*"|' + r"'[^'\n]*'|"
    r"(?:#|//)[^\r\n]*|/\*.*?\*/|\r?\n|[ \t]+|[\w.+-]+|.",
    re.DOTALL,
)


class Kind(Enum):
    VALUE = auto()
    """A JSON file, or a value in either language."""
    TABLES = auto()
    """A TOML file."""
    KEYS = auto()
    """The lines under one header of a TOML file."""


@dataclass(frozen=True)
class Item:
    lead: str
    """The white space and comments before it, from the end of the previous item's line."""
    key: str
    """With its colon or equals sign, or a table's header. Empty in a list."""
    value: str
    comment: str = ""
    """At the end of its line, after the comma."""


@dataclass(frozen=True)
class Container:
    opening: str
    items: list[Item]
    closing: str
    has_last_comma: bool = False

    def text(self) -> str:
        pieces = [self.opening]
        for number, item in enumerate(self.items, 1):
            has_comma = self.opening and (number < len(self.items) or self.has_last_comma)
            pieces += [item.lead, item.key, item.value, "," if has_comma else "", item.comment]
        return "".join([*pieces, self.closing])


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def is_comment(token: str) -> bool:
    return token.startswith(("#", "//", "/*"))


def split(kind: Kind, text: str) -> Container:
    container = _split_brackets(text) if kind is Kind.VALUE else _split_lines(text)
    if kind is Kind.TABLES:
        container = _group_by_header(container)
    if container.text() != text:
        raise NeedsJudgement("the layout could not be kept")
    return container


def _is_filler(token: str) -> bool:
    return token.isspace() or is_comment(token)


def _split_brackets(text: str) -> Container:
    words = tokens(text)
    start = next((at for at, word in enumerate(words) if not _is_filler(word)), None)
    if start is None or words[start] not in ("[", "{"):
        raise NeedsJudgement("both sides changed one value")
    items: list[Item] = []
    at, has_comma = start + 1, False
    while (found := _read_item(words, at, ends=(",", "]", "}"))) is not None:
        item, at = found
        has_comma = words[at : at + 1] == [","]
        comment, at = _read_comment(words, at + has_comma)
        items.append(replace(item, comment=comment))
    return Container("".join(words[: start + 1]), items, "".join(words[at:]), has_comma)


def _split_lines(text: str) -> Container:
    words = tokens(text)
    items: list[Item] = []
    at = 0
    while (found := _read_item(words, at, ends=("\n", "\r\n"))) is not None:
        item, at = found
        comment, at = _read_comment(words, at)
        items.append(replace(item, comment=comment))
    return Container("", items, "".join(words[at:]))


def _read_item(words: list[str], at: int, ends: tuple[str, ...]) -> tuple[Item, int] | None:
    """Return the next item and the position after its value, or None if there is none."""
    start = at
    while start < len(words) and _is_filler(words[start]):
        start += 1
    depth, value_start, end = 0, start, start
    for position in range(start, len(words)):
        word = words[position]
        if depth == 0 and word in ends:
            break
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        if depth == 0 and word in (":", "=") and value_start == start:
            value_start = position + 1
        if not _is_filler(word):
            end = position + 1
    if end == start:
        return None
    lead, key, value = words[at:start], words[start:value_start], words[value_start:end]
    return Item("".join(lead), "".join(key), "".join(value)), end


def _read_comment(words: list[str], at: int) -> tuple[str, int]:
    for end in (at + 1, at + 2):
        if end <= len(words) and is_comment(words[end - 1]):
            return "".join(words[at:end]), end
        if not words[end - 1 : end] or words[end - 1].strip(" \t"):
            break
    return "", at


def _group_by_header(lines: Container) -> Container:
    """Make each table one item. The first item holds the keys above the first header."""
    headers, bodies = [Item("", "", "")], [list[Item]()]
    for line in lines.items:
        if line.key:
            bodies[-1].append(line)
        else:
            headers.append(line)
            bodies.append([])
    tables = [
        Item(header.lead, header.value, header.comment + Container("", body, "").text())
        for header, body in zip(headers, bodies, strict=True)
    ]
    return Container("", tables, lines.closing)
