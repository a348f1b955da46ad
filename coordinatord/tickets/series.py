"""How a series writes its ids, and which id a file claims as its own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from coordinatord import config
from coordinatord.config.base import matcher
from coordinatord.store.records import Number

_ID_FIELDS = r"id|ticket|(?:ticket|article|post)[_-]?id"
_FRONT_MATTER_BYTES = 16 * 1024
_ATTACHMENT = re.compile(
    r"(?i)\.(a?png|jpe?g|gif|webp|avif|heic|svg|ico|bmp|tiff?|psd|pdf|zip|gz|bin"
    r"|mp[34]|m4a|wav|ogg|flac|mov|webm|woff2?|ttf|drawio|excalidraw)\Z"
)
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{0,9}(-[A-Za-z]{2,4})?)+\Z")
LANGUAGE = r"[a-z]{2}(?:[-_](?:[A-Z]{2}|cn|tw|hk|br|us|gb|[Hh]an[st]))?"


def is_attachment(path: str) -> bool:
    return bool(_ATTACHMENT.search(path))


class Series:
    def __init__(self, name: str, settings: config.Series) -> None:
        self.name, self.covers = name, matcher(settings.paths)
        form = re.fullmatch(r"(.*)\{n(?::(\d+))?\}(.*)", settings.format or f"{name}-{{n}}")
        assert form, "the config admits no other format"
        self._prefix, self._width, self.suffix = form[1], int(form[2] or 1), form[3]
        # SP-152 is sp-152 in a file name, but V12 stays V12.
        self._is_word = self._prefix.endswith("-")
        prefix = re.escape(self._prefix)
        digits = rf"(\d{{{1 if prefix else self._width},18}})"
        start = r"(?<![A-Za-z0-9])" if self._is_word else r"(?<![^/])(?!\d{4}-\d\d-\d\d)"
        end = re.escape(self.suffix) or (r"(?![A-Za-z0-9])" if prefix else r"(?=[-_.])")
        self._in_name = re.compile(f"{start}{prefix}{digits}{end}", re.I if self._is_word else 0)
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
        return ticket.lower() if self._is_word and like.islower() else ticket

    def in_name(self, path: str) -> re.Match[str] | None:
        """Find the first id or placeholder in a path; any later one is a citation."""
        found = filter(None, (self._in_name.search(path), self.pending.search(path)))
        return min(found, key=re.Match.start, default=None)

    def in_front_matter(self, content: bytes) -> re.Match[str] | None:
        head = content[:_FRONT_MATTER_BYTES].decode("utf-8-sig", errors="replace").lstrip()
        fenced = re.match(r"(?s)(---|\+\+\+)[ \t\r]*\n(.*?)(\n\1|\Z)", head)
        # Without fences, the first paragraph counts.
        block = fenced[2] if fenced else re.split(r"\n[ \t\r]*\n", head, maxsplit=1)[0]
        return self._in_front_matter.search(block)

    def slug(self, path: str) -> str:
        """Return what an article's twins have in common: its name after the id."""
        if found := self.in_name(path):
            name = path[found.end() :].partition("/")[0]
        else:
            file = PurePosixPath(path)
            name = file.parent.name if re.match(r"_?index\.|README\.", file.name) else file.name
        return _EXTENSIONS.sub("", name).strip("-_ ").casefold()

    def slugs(self, paths: Iterable[str]) -> dict[str, str]:
        """Like slug, and `en-cats` is the twin of `cats` where neither name holds the id."""
        slugs = {path: self.slug(path) for path in paths}
        known = set(slugs.values())
        for path, slug in slugs.items():
            bare = re.sub(rf"^{LANGUAGE}[-_]", "", slug)
            if bare in known and not self.in_name(path):
                slugs[path] = bare
        return slugs

    def count_articles(self, paths: Iterable[str]) -> int:
        files = list(paths)
        documents = [path for path in files if not is_attachment(path)]
        return len(set(self.slugs(documents).values())) or min(1, len(files))


class Catalogue(dict[str, Series]):
    """The configured series by name."""

    def __init__(self, settings: Mapping[str, config.Series]) -> None:
        super().__init__({name: Series(name, each) for name, each in settings.items()})

    def covering(self, path: str) -> list[Series]:
        return [series for series in self.values() if series.covers(path)]

    def named_in(self, path: str) -> tuple[Series, re.Match[str]] | None:
        found = [(s, match) for s in self.covering(path) if (match := s.in_name(path))]
        return min(found, key=lambda pair: pair[1].start(), default=None)

    def claims(self, path: str, content: bytes) -> frozenset[Number]:
        """Return the ids that a file calls its own, by its name or its front matter."""
        found = [(series, series.in_front_matter(content)) for series in self.covering(path)]
        if named := self.named_in(path):
            found.append(named)
        return frozenset(Number(s.name, int(m[1])) for s, m in found if m and m.lastindex)
