"""Splits code, prose and queries into search terms."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

LONGEST_WORD = 64

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HIRAGANA, _KATAKANA, _HANGUL = "\u3041-\u309f", "\u30a1-\u30fa\u30fc", "\uac00-\ud7a3"
# Spaces do not separate words in these scripts, so a run of one script is treated as a unit.
_CJK_RUN = re.compile("|".join(f"[{script}]+" for script in (_HAN, _HIRAGANA, _KATAKANA, _HANGUL)))
_WORD = re.compile(f"[^\\W{_HAN}{_HIRAGANA}{_KATAKANA}{_HANGUL}]+|{_CJK_RUN.pattern}")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_IDENTIFIER_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_ENGLISH_SUFFIX = re.compile(r"(?<=...)(?:ie[ds]?|ings?|ions?|e[ds]?|y|(?<![su])s)$")
_STOP_WORDS = re.compile(
    "a|about|also|an|and|are|as|at|be|been|but|by|can|do|does|for|from|has|have|how|if|in|into"
    "|is|it|its|of|on|or|should|so|that|the|their|then|there|these|they|this|to|was|we|were|what"
    "|when|where|which|who|why|will|with|would"
)


class Term(NamedTuple):
    text: str
    start: int
    end: int


def normal(text: str) -> str:
    """Fold full-width letters, half-width kana and combining accents into one form each."""
    return unicodedata.normalize("NFKC", text)


def scan(text: str) -> Iterator[Term]:
    """Yield the terms of a text that `normal()` has returned, each with its position."""
    for word in _WORD.finditer(text):
        for term, start, end in _split(word[0]):
            yield Term(term, word.start() + start, word.start() + end)


def count(text: str) -> Counter[str]:
    """Count the terms under which a text can be found."""
    text = normal(text)
    # Count single ideographs too, so that a one-character query matches inside a longer run.
    counts = Counter(() if text.isascii() else _IDEOGRAPH.findall(text))
    for word, times in Counter(_WORD.findall(text)).items():
        for term, _, _ in _split(word):
            counts[term] = counts.get(term, 0) + times
    return counts


def _split(word: str) -> tuple[Term, ...]:
    # Only short words are cached, so that the cache is bounded in bytes.
    if len(word) <= LONGEST_WORD:
        return _split_short(word)
    return _character_pairs(word) if _CJK_RUN.match(word) else ()


@lru_cache(maxsize=100_000)
def _split_short(word: str) -> tuple[Term, ...]:
    if _CJK_RUN.match(word):
        return (
            (Term(word, 0, 1),)
            if len(word) == 1 and _IDEOGRAPH.match(word)
            else _character_pairs(word)
        )
    parts = [Term(part[0].casefold(), *part.span()) for part in _IDENTIFIER_PART.finditer(word)]
    if len(parts) > 1:
        # Add the joined parts too, so that parse_config and parseConfig share one rare term.
        parts.append(Term("".join(part.text for part in parts), 0, len(word)))
    return tuple(
        part._replace(text=_stem(part.text))
        for part in parts
        if len(part.text) > 1 and not _STOP_WORDS.fullmatch(part.text)
    )


def _character_pairs(run: str) -> tuple[Term, ...]:
    return tuple(Term(run[start : start + 2], start, start + 2) for start in range(len(run) - 1))


def _stem(word: str) -> str:
    """Drop an English suffix, so that all forms of a word give the same term."""
    return re.sub(r"(?<=..)([a-z])\1$", r"\1", _ENGLISH_SUFFIX.sub("", word))
