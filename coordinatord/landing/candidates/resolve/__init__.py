"""Settles the conflicts in a text file that need no judgement: both sides only added to it."""

from __future__ import annotations

import anyio.to_thread

from coordinatord.git.commands import Git
from coordinatord.landing.candidates.resolve import (
    data,
    definitions,
    hunks,
    insertions,
    removals,
    syntax,
)
from coordinatord.landing.candidates.resolve.languages import Language, language_of
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement, Versions

MAX_BYTES = 1024 * 1024
MAX_LINES = 30_000
# Python's parser holds the interpreter's lock, so even in a thread it stalls the event loop.
MAX_PYTHON_BYTES = 256 * 1024
_BOM = "\ufeff"


async def resolve(
    git: Git, path: str, base: bytes, ours: bytes, theirs: bytes, is_revert: bool = False
) -> bytes:
    """Return the merged content, or raise NeedsJudgement with the reason why there is none.

    `ours` is the target's version, and its additions go first. With `is_revert`, `theirs` takes
    back a landing, so the lines that it deletes are meant to go whatever was added beside them.
    """
    contents = (base, ours, theirs)
    language = language_of(path)
    limit = MAX_PYTHON_BYTES if language is Language.PYTHON else MAX_BYTES
    if any(len(c) > limit or c.count(b"\n") > MAX_LINES or b"\0" in c for c in contents):
        raise NeedsJudgement("the file is binary or too large")
    originals = Versions(*(content.decode(errors="surrogateescape") for content in contents))
    # Otherwise a BOM or a missing final newline makes an insertion beside it look like an edit.
    newline = "\r\n" if "\r\n" in (originals.base + originals.ours) else "\n"
    texts = originals.map(lambda text: _end_line(text.removeprefix(_BOM), newline))
    try:
        parts = await hunks.merge(git, texts)
        merged = await anyio.to_thread.run_sync(_settle, language, texts, parts, is_revert)
    except RecursionError:
        raise NeedsJudgement("the file is nested too deeply") from None
    if originals.map(lambda text: text[-1:] not in ("", "\n")).merged():
        merged = merged.removesuffix("\n").removesuffix(newline[:-1])
    bom = originals.map(lambda text: _BOM if text.startswith(_BOM) else "").merged()
    return (bom + merged).encode(errors="surrogateescape")


def _end_line(text: str, newline: str) -> str:
    return text + newline if text and not text.endswith("\n") else text


def _settle(
    language: Language, texts: Versions[str], parts: list[hunks.Part], is_revert: bool
) -> str:
    if is_revert and removals.only_removes(parts):
        merged = removals.take_out(language, parts)
    elif language in (Language.JSON, Language.TOML):
        merged = data.merge(language, texts, parts)
    else:
        merged = insertions.keep_both(language, parts)
        if definitions.clash(language, texts, merged):
            raise NeedsJudgement("both sides define the same name")
    parsed_before = (syntax.parses(language, text) for text in texts)
    if not syntax.parses(language, merged) and any(parsed_before):
        raise NeedsJudgement("the merged file does not parse")
    return merged
