"""Keeps both sides' lines where both inserted at one place."""

from __future__ import annotations

import re
from collections.abc import Sequence

from coordinatord.landing.candidates.resolve import imports
from coordinatord.landing.candidates.resolve.hunks import Part, lines_of
from coordinatord.landing.candidates.resolve.languages import Language
from coordinatord.landing.candidates.resolve.outline import indentation, outline, parent_texts
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement

# Each conflict is checked against all the text before it, so this bounds the work.
MAX_CONFLICTS = 40
# A decorator, an attribute, or a condition without braces.
_APPLIES_TO_NEXT = re.compile(r"\s*(@.*[^;}]|#\[.*|\[[A-Z].*\]|(if|for|while) \(.*\))")
_EXIT = re.compile(r"\s*(return|raise|throw|exit|break|continue)\b")
CONTINUATION = re.compile(r"\s*(\} *)?(else|elif|elsif|except|catch|finally)\b")
# A member of an enum, or a field of a protocol buffer.
_NUMBERED_MEMBER = re.compile(r"\s+(?:[\w.<>, ]+ \w+ = (\d+);|[A-Z]\w* = (\d+)[,;]?)\s*(//.*|#.*)?")
_BULLET = re.compile(r"\s*[-*+] ")
# Decorators, attributes and comments belong to the statement below them.
PREAMBLE = re.compile(r"\s*(@|#(?!include|define)|//|/\*|\*(\s|/)|\[[A-Z].*\]\s*$|template\b)")
_ENDING = re.compile(r"\s*([)\]}]|</|(end|fi|done|esac|else|elif|except|finally|break)\b|\W*$)")
# Markup that any two sections may both contain.
_MARKUP = re.compile(r"\s*(```|\.\. |:\w+:|<|\W*$)")


def keep_both(language: Language, parts: Sequence[Part]) -> str:
    if len(parts) // 2 > MAX_CONFLICTS:
        raise NeedsJudgement("too many conflicts")
    merged: list[str] = []
    for position, part in enumerate(parts):
        if isinstance(part, str):
            merged += lines_of(part)
        elif part.base:
            raise NeedsJudgement("a line was edited or deleted")
        else:
            after = parts[position + 1]
            assert isinstance(after, str)
            merged += _join(language, merged, lines_of(part.ours), lines_of(part.theirs), after)
    return "".join(merged)


def _join(
    language: Language, before: list[str], ours: list[str], theirs: list[str], after: str
) -> list[str]:
    shared = _shared_heading(language, before, ours, theirs)
    heading, ours, theirs = ours[:shared], ours[shared:], theirs[shared:]
    before = before + heading
    # The blank lines that end a shared section are needed once, after both sides' entries.
    ending: list[str] = []
    if shared and _is_entry(language, theirs):
        while ours and theirs and ours[-1] == theirs[-1] and not ours[-1].strip():
            ending.insert(0, ours.pop())
            theirs.pop()
    _check_parents(language, before, ours, theirs, lines_of(after.lstrip("\r\n"))[:2])
    if language in (Language.PYTHON, Language.OTHER):
        _check_seam(before, ours, theirs)
    enclosing = parent_texts(outline(language, before + ours), len(before)) if ours else ()
    parent = enclosing[-1] if enclosing else ""
    new = _without_repeats(language, before, ours, theirs, imports.is_list(language, parent))
    joined = imports.interleave(language, ours, new, parent)
    # One of their imports may need another that they put above it, and that ours has too.
    their_lines = set(theirs)
    if [line for line in joined if line in their_lines] != theirs:
        joined = ours + new
    return heading + joined + ending


def _check_seam(before: list[str], ours: list[str], theirs: list[str]) -> None:
    """Refuse code in which one insertion would run on into the other."""
    above, our_lines, their_lines = (
        [line.rstrip() for line in lines if line.strip()] for lines in (before[-5:], ours, theirs)
    )
    if not (our_lines and their_lines):
        return
    last = our_lines[-1]
    is_comment_above = PREAMBLE.match(ours[-1]) and not PREAMBLE.match(their_lines[-1])
    if last != their_lines[-1] and (_APPLIES_TO_NEXT.fullmatch(last) or is_comment_above):
        raise NeedsJudgement("a decorator or comment would move to the other side's code")
    if _EXIT.match(last) and indentation(last) == indentation(their_lines[0]):
        raise NeedsJudgement("the second insertion would never run")
    if CONTINUATION.match(their_lines[0]) and not CONTINUATION.match(our_lines[0]):
        raise NeedsJudgement("a branch would move to the other side's statement")
    is_in_list = above and above[-1].endswith(("[", ","))
    if is_in_list and "," not in our_lines[-1] and not PREAMBLE.match(our_lines[-1]):
        raise NeedsJudgement("a comma is missing between the two")
    our_numbers, their_numbers = (
        {found[1] or found[2] for line in lines if (found := _NUMBERED_MEMBER.fullmatch(line))}
        for lines in (our_lines, their_lines)
    )
    is_in_new_block = indentation(our_lines[0]) < indentation(our_lines[-1])
    if our_numbers & their_numbers and not is_in_new_block:
        raise NeedsJudgement("both sides give the same number to a member")


def _is_entry(language: Language, lines: list[str]) -> bool:
    """Whether the lines carry on a list, in which entries have no blank line between them."""
    if not lines or outline(language, lines)[0].is_heading:
        return False
    return language is Language.INI or bool(_BULLET.match(lines[0]))


def _shared_heading(
    language: Language, before: list[str], ours: list[str], theirs: list[str]
) -> int:
    """Count the first lines that both sides wrote to open the same section of a document."""
    if language is not Language.PROSE:
        return 0
    count = 0
    for our_line, their_line in zip(ours, theirs, strict=False):
        if our_line != their_line or _BULLET.match(our_line):
            break
        count += 1
    opening = outline(language, before + ours[:count])[len(before) :]
    if not any(line.is_heading for line in opening):
        return 0
    # Two texts under one title are two definitions of it. Only lists can be joined.
    for rest in (ours[count:], theirs[count:]):
        if rest and not _BULLET.match(rest[0]) and not outline(language, rest)[0].is_heading:
            raise NeedsJudgement("both sides wrote the same section")
    return count


def _check_parents(
    language: Language, before: list[str], ours: list[str], theirs: list[str], after: list[str]
) -> None:
    """Refuse if one insertion would move lines of the other into another block or section."""

    def parents(inserted: list[str]) -> list[tuple[str, ...]]:
        lines = outline(language, before + inserted + after)
        last = len(before) + len(inserted) + bool(after)
        return [
            parent_texts(lines, at) if lines[at].text.strip() else ()
            for at in range(len(before), last)
        ]

    together = parents(ours + theirs)[len(ours) :]
    if together[: len(theirs)] != parents(theirs)[: len(theirs)]:
        raise NeedsJudgement("the second insertion would become part of the first")
    if after and parents(ours)[-1] not in (parents([])[-1], together[-1]):
        raise NeedsJudgement("both insertions open a block around the same lines")


def _without_repeats(
    language: Language,
    before: list[str],
    ours: list[str],
    theirs: list[str],
    is_list_of_imports: bool,
) -> list[str]:
    """Return their lines without the imports and entries that ours has too.

    Any other statement that both sides wrote might be meant once or twice.
    """
    depth = min((indentation(line) for line in ours + theirs if line.strip()), default=0)

    def by_content(lines: list[str]) -> list[tuple[object, range]]:
        placed = outline(language, before + lines)
        return [
            (
                (parent_texts(placed, len(before) + span[0]), [lines[at].strip() for at in span]),
                span,
            )
            for span in _statements(language, lines, depth)
        ]

    our_statements = {repr(content) for content, _ in by_content(ours)}
    dropped: set[int] = set()
    for content, span in by_content(theirs):
        first = theirs[span[0]]
        if repr(content) not in our_statements:
            continue
        if language is Language.PROSE:
            if _BULLET.match(first):
                dropped.update(span)
            elif not _MARKUP.match(first):
                raise NeedsJudgement("both sides wrote the same line")
        elif len(span) == 1 and (is_list_of_imports or imports.IMPORT.fullmatch(first)):
            dropped.update(span)
        elif not PREAMBLE.match(first) or not _only_preamble(theirs[span[0] : span.stop], depth):
            raise NeedsJudgement("both sides wrote the same statement")
    return [line for at, line in enumerate(theirs) if at not in dropped]


def _only_preamble(lines: list[str], depth: int) -> bool:
    outer = (line for line in lines if indentation(line) <= depth)
    return all(PREAMBLE.match(line) or _ENDING.match(line) for line in outer)


def _statements(language: Language, lines: list[str], depth: int) -> list[range]:
    """Split lines into outermost statements or entries, without the blank lines between them."""
    spans: list[range] = []
    in_preamble = in_code = False
    for at, line in enumerate(lines):
        if not line.strip():
            continue
        is_outer = indentation(line) <= depth and not in_code and not _ENDING.match(line)
        if is_outer and not in_preamble:
            spans.append(range(at, at + 1))
        elif spans:
            spans[-1] = range(spans[-1].start, at + 1)
        if language is Language.PROSE:
            in_code ^= line.lstrip().startswith("```")
        elif is_outer:
            in_preamble = bool(PREAMBLE.match(line))
    return spans
