"""What each line belongs to: the headings above it, or the less indented lines above it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from coordinatord.landing.candidates.resolve.languages import Language

_UNDERLINE = re.compile(r"([=~^*#+\"'-])\1{2,}\s*")
_HASH_HEADING = re.compile(r"(#{1,6}|={1,6}) +\S")
_COMMENT = re.compile(r"\s*(#|//|/\*|\*|<!--)")
# These carry on with the block above them.
_CONTINUATION = re.compile(r"\s*(\{\s*$|[)\]}].*[:{(]\s*$|(public|private|protected):)")


class Line(NamedTuple):
    text: str
    parents: tuple[int, ...]
    """The positions of the lines that it belongs to, outermost first."""
    is_heading: bool = False


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def outline(language: Language, lines: Sequence[str]) -> list[Line]:
    if language is Language.PROSE:
        return list(_by_headings(lines))
    return list(_by_indentation(language, lines))


def parent_texts(lines: Sequence[Line], position: int) -> tuple[str, ...]:
    return tuple(lines[parent].text.strip() for parent in lines[position].parents)


def _by_indentation(language: Language, lines: Sequence[str]) -> Iterator[Line]:
    open_blocks: list[tuple[int, int]] = []
    for position, text in enumerate(lines):
        is_section = language is Language.INI and text.startswith("[")
        depth = -1 if is_section else 2 * indentation(text)
        if language is Language.YAML and text.lstrip().startswith("- "):
            depth += 1  # A list may be indented no more than its key.
        elif language is Language.YAML and text.startswith("---"):
            depth = -1
        if not text.strip() or _COMMENT.match(text) or _CONTINUATION.match(text):
            yield Line(text, tuple(at for level, at in open_blocks if level < depth))
            continue
        while open_blocks and open_blocks[-1][0] >= depth:
            open_blocks.pop()
        yield Line(text, tuple(at for _, at in open_blocks), is_section)
        open_blocks.append((depth, position))


def _by_headings(lines: Sequence[str]) -> Iterator[Line]:
    sections: list[tuple[int, int]] = []
    underlines: list[str] = []
    in_code = False
    for position, text in enumerate(lines):
        following = lines[position + 1] if position + 1 < len(lines) else ""
        level = 0
        if text.lstrip().startswith("```"):
            in_code = not in_code
        elif in_code:
            pass
        elif hashes := _HASH_HEADING.match(text):
            level = len(hashes[1])
        elif text[:1].strip() and _UNDERLINE.fullmatch(following):
            if following[0] not in underlines:
                underlines.append(following[0])
            level = underlines.index(following[0]) + 1
        while level and sections and sections[-1][0] >= level:
            sections.pop()
        yield Line(text, tuple(at for _, at in sections), is_heading=bool(level))
        if level:
            sections.append((level, position))
