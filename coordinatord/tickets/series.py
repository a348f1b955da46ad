"""The format of each series' ticket ids, and how to find the id that a file claims."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

from coordinatord import config
from coordinatord.store.records import Number
from coordinatord.system.patterns import matcher

_ID_FIELDS = r"id|ticket|(?:ticket|article|post)[_-]?id"
FRONT_MATTER_BYTES = 16 * 1024
_ATTACHMENT = re.compile(
    r"(?i)\.(a?png|jpe?g|gif|webp|avif|heic|svg|ico|bmp|tiff?|psd|pdf|zip|gz|bin"
    r"|mp[34]|m4a|wav|ogg|flac|mov|webm|woff2?|ttf|drawio|excalidraw)\Z"
)
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{0,9}(-[A-Za-z]{2,4})?)+\Z")
_DATA_FILE = re.compile(r"(?i)\.(csv|tsv|json|ya?ml|toml|xml|xlsx|css|js|txt|bib|srt|vtt)\Z")
_DATE = r"(?:19|20)\d\d(?:-\d\d-\d\d|(?:0[1-9]|1[0-2])[0-3]\d(?:\d{4}|\d{6})?)(?!\d)"
_LANGUAGES = (
    "ar cn cs da de el en es fa fi fr he hi hu id it ja jp ko kr nb nl pl pt ro ru sv th tr"
)
LANGUAGE = (
    rf"(?i:(?:{_LANGUAGES.replace(' ', '|')}|tw|uk|vi|zh)(?:[-_](?:br|cn|gb|hk|tw|us|han[st]))?)"
)


def is_attachment(path: str) -> bool:
    return bool(_ATTACHMENT.search(path))


def longest_start(name: str, slugs: Iterable[str]) -> str | None:
    """Return the longest slug that the name starts with, in whole words."""
    starts = (slug for slug in slugs if slug and re.match(rf"{re.escape(slug)}(?![^\W_])", name))
    return max(starts, key=len, default=None)


def without_language(path: str) -> str:
    """Drop a folder such as en/, and a prefix such as en- from the file's name."""
    return re.sub(rf"(?<![^/]){LANGUAGE}(/|[-_](?=[^/]*\Z))", "", path)


class Series:
    """Owns one series' id format, and the patterns that find its ids in paths and front matter.

    A slug is the part of a name that identifies an article. An article and its translations have
    the same slug.
    """

    def __init__(self, name: str, settings: config.SeriesSettings) -> None:
        self.name, self.covers = name, matcher(settings.paths)
        form = re.fullmatch(r"(.*)\{n(?::(\d+))?\}(.*)", settings.format or f"{name}-{{n}}")
        assert form, "loading the config validates the format"
        self._prefix, width, self.suffix = form.groups()
        self._width = int(width or 1)
        # SP-152 is sp-152 in a file name, but V12 stays V12.
        self._ignores_case = self._prefix.endswith("-")
        prefix = re.escape(self._prefix)
        digits = rf"(\d{{{1 if prefix else self._width},18}})"
        start = r"(?<![A-Za-z0-9])" if self._ignores_case else r"(?<![^/])"
        end = re.escape(self.suffix) or (r"(?![A-Za-z0-9])" if prefix else r"(?=[-_.])")
        flags = re.I if self._ignores_case else 0
        self._in_name = re.compile(f"{start}{prefix}(?!{_DATE}){digits}(?!\\.\\d){end}", flags)
        # Flyway also writes version 2.1 as V2_1__.
        separator = "[._]" if self.suffix == "__" else r"\."
        self._dotted = re.compile(rf"{start}{prefix}(\d+(?:{separator}\d+)+){end}", flags)
        self.has_prefix = bool(prefix)
        self.placeholder = f"{name}-PENDING"
        self.pending = re.compile(rf"(?<![A-Za-z0-9]){name}-pending(?![A-Za-z0-9])", re.I)
        fields = re.escape(settings.field) if settings.field else _ID_FIELDS
        self._in_front_matter = re.compile(
            rf"""(?im)^["']?(?:{fields})["']?[ \t]*[:=][ \t]*["']?"""
            rf"""(?:{prefix}{digits}|{self.placeholder})["']?[ \t]*(?:#.*)?\r?$"""
        )

    def ticket(self, number: int) -> str:
        return f"{self._prefix}{number:0{self._width}d}"

    def spelled(self, number: int, like: str) -> str:
        """Return the id in the case of the placeholder that it replaces."""
        ticket = self.ticket(number)
        return ticket.lower() if self._ignores_case and like.islower() else ticket

    def in_name(self, path: str) -> re.Match[str] | None:
        """Find the first id or placeholder in a path; any later one is a citation."""
        found = filter(None, (self._in_name.search(path), self.pending.search(path)))
        return min(found, key=re.Match.start, default=None)

    def dotted_id(self, path: str) -> str | None:
        """Return an id such as 3.1 in a path. It is not the number 3, and is never handed out."""
        found = self._dotted.search(path)
        return found[1].replace("_", ".") if found else None

    def in_front_matter(self, content: bytes) -> re.Match[str] | None:
        head = content[:FRONT_MATTER_BYTES].decode("utf-8-sig", errors="replace").lstrip()
        fenced = re.match(r"(?s)(---|\+\+\+)[ \t\r]*\n(.*?)(\n\1|\Z)", head)
        # Without fences, the first paragraph counts.
        block = fenced[2] if fenced else re.split(r"\n[ \t\r]*\n", head, maxsplit=1)[0]
        return self._in_front_matter.search(block)

    def slug(self, path: str) -> str:
        """Return the name after the id, or the path without extensions if it contains no id."""
        if not (found := self.in_name(path) or self._dotted.search(path)):
            return _EXTENSIONS.sub("", path).casefold()
        after = _EXTENSIONS.sub("", path[found.end() :].partition("/")[0]).strip("-_ ")
        return (after or without_language(path[: found.start()])).casefold()

    def slugs(self, paths: Iterable[str]) -> dict[str, str]:
        """Map each path to its slug. Without an id, `en-cats` and `en/cats` get the slug `cats`."""
        slugs = {path: self.slug(path) for path in paths}
        without_id = {path: slug for path, slug in slugs.items() if not self.in_name(path)}
        bare = {path: without_language(slug) for path, slug in without_id.items()}
        # The shortest slug is sorted last, so it becomes the slug of all its translations.
        ranked = sorted(without_id, key=lambda path: (-len(without_id[path]), path))
        originals = {bare[path]: without_id[path] for path in ranked}
        return slugs | {path: originals[bare[path]] for path in without_id}

    def documents(self, paths: Iterable[str]) -> dict[str, str]:
        """Map paths to slugs, leaving out attachments and data files named after a document."""
        slugs = self.slugs(path for path in paths if not is_attachment(path))
        prose = [slug for path, slug in slugs.items() if not _DATA_FILE.search(path)]
        return {
            path: slug
            for path, slug in slugs.items()
            if not (_DATA_FILE.search(path) and longest_start(slug, prose))
        }

    def count_articles(self, paths: Collection[str]) -> int:
        return len(set(self.documents(paths).values())) or min(1, len(paths))


class Catalogue(dict[str, Series]):
    """The configured series by name."""

    def __init__(self, settings: Mapping[str, config.SeriesSettings]) -> None:
        super().__init__({name: Series(name, each) for name, each in settings.items()})

    def covering(self, path: str) -> list[Series]:
        return [series for series in self.values() if series.covers(path)]

    def named_in(self, path: str) -> tuple[Series, re.Match[str]] | None:
        found = [
            (series, match) for series in self.covering(path) if (match := series.in_name(path))
        ]
        return min(found, key=lambda pair: pair[1].start(), default=None)

    def claims(self, path: str, content: bytes) -> frozenset[Number]:
        """Return the ids that a file calls its own, by its name or its front matter."""
        found = [(series, series.in_front_matter(content)) for series in self.covering(path)]
        if named := self.named_in(path):
            found.append(named)
        # A placeholder matches without capturing digits, so it claims no number.
        return frozenset(
            Number(series.name, int(match[1]))
            for series, match in found
            if match and match.lastindex
        )
