"""Groups a submission's placeholder files into articles, and writes the numbers in."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from agents_shim.text import some
from coordinatord.store.records import Rename
from coordinatord.tickets.series import LANGUAGE, Series, is_attachment, longest_start


class Ambiguous(ValueError):
    """Says what cannot be told apart, and how to make it plain."""


def group(series: Series, paths: Collection[str], landed: Collection[str]) -> dict[str, list[str]]:
    """Return each article's files by slug, in path order. A picture may be for a `landed` slug."""
    slugs, texts = series.slugs(paths), series.documents(paths)
    articles: dict[str, list[str]] = {}
    for path in sorted(texts):
        articles.setdefault(texts[path], []).append(path)
    for slug, files in articles.items():
        original = re.sub(rf"[-_]{LANGUAGE}\Z", "", slug)
        if original != slug and original in articles:
            raise Ambiguous(
                f"{files[0]} could be a translation of {articles[original][0]} or an article of "
                "its own; give a translation the same name behind a prefix such as en-, "
                "or give another article another name"
            )
    documents = list(articles)
    for path in sorted(slugs.keys() - texts.keys()):
        owner = longest_start(slugs[path], [*(documents or articles), *landed])
        if owner is None and len(documents) > 1:
            raise Ambiguous(
                f"{path} could belong to any of {some(articles[slug][0] for slug in documents)}; "
                "start its name as its article's name starts"
            )
        owner = next(iter(documents), slugs[path]) if owner is None else owner
        articles.setdefault(owner, []).append(path)
    # A translation's prefix, or a picture's folder, must not decide an article's place.
    return dict(sorted(articles.items(), key=lambda item: min(item[1], key=_plainest)))


def _plainest(path: str) -> tuple[bool, int, str]:
    return is_attachment(path), len(path), path


def numbers_by_slug(series: Series, renames: Mapping[str, Rename]) -> dict[str, int]:
    own = {path: each.number for path, each in renames.items() if each.number.series == series.name}
    return {slug: own[path].number for path, slug in series.slugs(own).items()}


def rename(series: Series, path: str, number: int) -> str:
    def numbered(found: re.Match[str]) -> str:
        return series.spelled(number, found[1]) + (series.suffix or found[2])

    return re.sub(f"({series.pending.pattern})([-_]*)", numbered, path, flags=re.I)


def mentions(series: Series, content: bytes) -> bool:
    return b"\0" not in content and bool(series.pending.search(content.decode("latin-1")))


def rewrite(
    series: Series, path: str, content: bytes, own: int | None, numbers: Mapping[str, int]
) -> bytes:
    """Replace each placeholder: a link by its article's number, any other by the file's own."""
    if not mentions(series, content):
        return content
    text = content.decode(errors="surrogateescape")

    def numbered(found: re.Match[str]) -> str:
        word, gap = found[1], found[2]
        linked = longest_start(text[found.end() : found.end() + 255].casefold(), numbers)
        if gap and linked:
            return series.spelled(numbers[linked], word) + (series.suffix or gap)
        if own is None:
            raise Ambiguous(
                f"{path} says {word}, but is not itself a new article and the submission has "
                f"{len(numbers)} that it could mean; write the id, or link to the article's file"
            )
        return series.spelled(own, word) + gap

    edited = re.sub(f"({series.pending.pattern})([-_]*)", numbered, text, flags=re.I)
    return edited.encode(errors="surrogateescape")
