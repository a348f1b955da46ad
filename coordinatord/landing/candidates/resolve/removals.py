"""For a revert: takes out a landing's lines, where later work only added lines next to them."""

from __future__ import annotations

from collections.abc import Sequence

from coordinatord.landing.candidates.resolve.hunks import Part, lines_of
from coordinatord.landing.candidates.resolve.insertions import CONTINUATION, MAX_CONFLICTS, PREAMBLE
from coordinatord.landing.candidates.resolve.languages import Language
from coordinatord.landing.candidates.resolve.outline import outline, parent_texts
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement


def only_removes(parts: Sequence[Part]) -> bool:
    """Say whether, in each conflict, their side deleted the lines and wrote none."""
    return all(isinstance(part, str) or not part.theirs for part in parts)


def take_out(language: Language, parts: Sequence[Part]) -> str:
    if len(parts) // 2 > MAX_CONFLICTS:
        raise NeedsJudgement("too many conflicts")
    merged: list[str] = []
    for part in parts:
        if isinstance(part, str):
            merged += lines_of(part)
            continue
        above, found, below = f"\n{part.ours}".partition(f"\n{part.base}")
        added_above, removed = lines_of(f"{above}\n"[1:]), lines_of(part.base)
        # The same lines in another function or section are the later work's own.
        if not found or _moves(language, merged, added_above, removed):
            raise NeedsJudgement("later work changed the lines that would be taken out")
        merged += added_above
        if _belong_together(language, merged, removed, lines_of(below)):
            raise NeedsJudgement("later work added to the lines that would be taken out")
        merged += lines_of(below)
    return "".join(merged)


def _belong_together(
    language: Language, above: list[str], removed: list[str], below: list[str]
) -> bool:
    """Say whether the lines that stay would mean something else without the removed ones."""
    if language in (Language.PYTHON, Language.OTHER):
        describes_removed = above and removed[0].strip() and PREAMBLE.match(above[-1])
        if describes_removed or (below and CONTINUATION.match(below[0])):
            return True
    return _moves(language, above, removed, below)


def _moves(language: Language, above: list[str], between: list[str], below: list[str]) -> bool:
    """Say whether the lines `between` put those `below` into another block or section."""

    def parents(start: list[str]) -> list[tuple[str, ...]]:
        # The tables of TOML are written like the sections of INI.
        lines = outline(Language.INI if language is Language.TOML else language, start + below)
        rest = range(len(start), len(lines))
        return [parent_texts(lines, at) for at in rest if lines[at].text.strip()]

    return parents(above + between) != parents(above)
