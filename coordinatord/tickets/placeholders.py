"""Groups a submission's new files into articles, and replaces placeholders with ticket ids."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from agents_shim.text import some
from coordinatord.store.records import Rename
from coordinatord.tickets.series import LANGUAGE, Series, is_attachment, longest_start


class Ambiguous(ValueError):
    """A file or placeholder could belong to several articles. The message says how to fix that."""


def group(series: Series, paths: Collection[str], landed: Collection[str]) -> dict[str, list[str]]:
    """Map each article's slug to its files, with the articles in path order.

    An attachment may also belong to an article that has already landed, whose slug is in `landed`.
    """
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
        if owner is None:
            owner = documents[0] if documents else slugs[path]
        articles.setdefault(owner, []).append(path)
    # Sort by each article's main file, so translations and pictures do not affect the order.
    return dict(sorted(articles.items(), key=lambda item: min(item[1], key=_main_file_first)))


def _main_file_first(path: str) -> tuple[bool, int, str]:
    return is_attachment(path), len(path), path


def numbers_by_slug(series: Series, renames: Mapping[str, Rename]) -> dict[str, int]:
    own = {path: each.number for path, each in renames.items() if each.number.series == series.name}
    return {slug: own[path].number for path, slug in series.slugs(own).items()}


def rename(series: Series, path: str, number: int) -> str:
    def numbered(found: re.Match[str]) -> str:
        placeholder, separator = found.groups()
        return series.spelled(number, placeholder) + (series.suffix or separator)

    return re.sub(f"({series.pending.pattern})([-_]*)", numbered, path, flags=re.I)


def mentions(series: Series, content: bytes) -> bool:
    return b"\0" not in content and bool(series.pending.search(content.decode("latin-1")))


def rewrite(
    series: Series, path: str, content: bytes, own: int | None, numbers: Mapping[str, int]
) -> bytes:
    """Replace each placeholder in a file's content with a ticket id.

    A link gets the number of the article that it points to. Any other placeholder gets `own`, the
    number of this file.
    """
    if not mentions(series, content):
        return content
    text = content.decode(errors="surrogateescape")

    def numbered(found: re.Match[str]) -> str:
        word, gap = found[1], found[2]
        if link := _numbered_link(series, found, numbers):
            return link
        if own is None:
            raise Ambiguous(
                f"{path} says {word}, but is not itself a new article and the submission has "
                f"{len(numbers)} that it could mean; write the id, or link to the article's file"
            )
        return series.spelled(own, word) + gap

    edited = re.sub(f"({series.pending.pattern})([-_]*)", numbered, text, flags=re.I)
    return edited.encode(errors="surrogateescape")


def rewrite_links(series: Series, content: bytes, numbers: Mapping[str, int]) -> bytes:
    """Replace only the placeholders that begin a draft's file name."""
    text = content.decode(errors="surrogateescape")
    edited = re.sub(
        f"({series.pending.pattern})([-_]*)",
        lambda found: _numbered_link(series, found, numbers) or found[0],
        text,
        flags=re.I,
    )
    return edited.encode(errors="surrogateescape")


def _numbered_link(series: Series, found: re.Match[str], numbers: Mapping[str, int]) -> str | None:
    placeholder, separator = found.groups()
    slug = longest_start(found.string[found.end() : found.end() + 255].casefold(), numbers)
    if separator and slug:
        return series.spelled(numbers[slug], placeholder) + (series.suffix or separator)
    return None


def count(series: Series, content: bytes) -> int:
    return len(series.pending.findall(content.decode("latin-1")))
