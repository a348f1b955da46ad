"""Merges additions of keys and list items in JSON and TOML, in the file's own layout and order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from coordinatord.landing.candidates.resolve import containers
from coordinatord.landing.candidates.resolve.containers import Container, Item, Kind
from coordinatord.landing.candidates.resolve.hunks import Part
from coordinatord.landing.candidates.resolve.languages import Language
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement, Versions

Items = dict[str, Item]
"""A container's items, by a name that is the same in every version."""

# Comparing two lists takes quadratic time at worst.
MAX_CHANGED_ITEMS = 2000
_REQUIREMENT = re.compile(r"""\s*["']([A-Za-z][\w.-]*) *(?:[\[<>=!~@;].*)?["']""")
_IDENTIFIER = re.compile(r"""(?:id|name|key)["']?\s*[:=]\s*("[^"]*"|'[^']*'|\d+)""")
_ORDERS: tuple[Callable[[str], str], ...] = (str, str.lower)


def merge(language: Language, texts: Versions[str], parts: Sequence[Part]) -> str:
    for part in parts:
        if not isinstance(part, str) and not (
            _only_adds(part.base, part.ours) and _only_adds(part.base, part.theirs)
        ):
            raise NeedsJudgement("a value was edited or deleted")
    if language is Language.JSON:
        merged = _merge(language, Kind.VALUE, texts)
    else:
        # With a newline before it, the first line has the same form as all the others.
        newline = "\r\n" if "\r\n" in texts.ours else "\n"
        merged = _merge(language, Kind.TABLES, texts.map(lambda text: newline + text))
        merged = merged.removeprefix(newline)
    _check_comments(texts, merged)
    return merged


def _only_adds(old: str, new: str) -> bool:
    remaining = iter(containers.tokens(new))
    return all(word in remaining for word in containers.tokens(old) if word.strip(", \t\r\n"))


def _check_comments(texts: Versions[str], merged: str) -> None:
    """An item that is added below a comment takes it along, which must not double or lose it."""
    base, ours, theirs, result = (
        Counter(filter(containers.is_comment, containers.tokens(text))) for text in (*texts, merged)
    )
    for comment in ours | theirs:
        most = ours[comment] + theirs[comment] - base[comment]
        if not min(most, 1) <= result[comment] <= max(most, ours[comment], theirs[comment]):
            raise NeedsJudgement("a comment would be lost or repeated")


def _merge(language: Language, kind: Kind, texts: Versions[str]) -> str:
    if not texts.all_differ:
        return texts.merged()
    split = texts.map(lambda text: containers.split(kind, text))
    named = split.map(lambda container: _name_items(language, container.items, split.base.items))
    inner = Kind.KEYS if kind is Kind.TABLES else Kind.VALUE
    names = _order(named)
    items = {name: _merge_item(language, inner, name, named) for name in names}
    merged = Container(
        split.map(lambda container: container.opening).merged(),
        _space(items, named, is_bracketed=kind is Kind.VALUE),
        split.map(lambda container: container.closing).merged(),
        split.map(lambda container: container.has_last_comma).merged(),
    )
    return merged.text()


def _bare_key(item: Item) -> str:
    return re.sub(r"""["']""", "", item.key.rstrip(":=").strip())


def _name_items(language: Language, items: list[Item], base: list[Item]) -> Items:
    """Name an item by its key. Name a list item by its place in the base, or by its content."""
    places = _places_in_base(items, base)
    has_tables = any(item.key.startswith("[") for item in items + base)
    # A table such as [a.b] recurs under each [[a]].
    in_lists = {item.key[1:-2] + "." for item in items + base if item.key.startswith("[[")}
    named: Items = {}
    seen = Counter[str]()
    for position, item in enumerate(items):
        is_top_of_toml = has_tables and position == 0
        if is_top_of_toml or (item.key and not item.key.startswith(("[[", *in_lists))):
            name = _bare_key(item)
            if name in named:
                raise NeedsJudgement("a key appears twice")
        elif position in places:
            name = f"\0base {places[position]}"
        else:
            identity = item.key + _identity(language, item.value)
            seen[identity] += 1
            name = f"\0new {identity} {seen[identity]}"
        named[name] = item
    return named


def _identity(language: Language, value: str) -> str:
    """Return what two list items have in common if they define the same thing."""
    if language is Language.TOML and (requirement := _REQUIREMENT.fullmatch(value)):
        return re.sub(r"[_.]", "-", requirement[1].lower())
    for found in _IDENTIFIER.finditer(value):
        if value[found.start() - 1] in "\"' \t\n{,":
            return found[1]
    return value.strip()


def _places_in_base(items: list[Item], base: list[Item]) -> dict[int, int]:
    """Return the position in the base of each item that was there, even if it was edited."""

    def content(item: Item) -> str:
        return item.key + item.value if not item.key or item.key.startswith("[[") else item.key

    old, new = list(map(content, base)), list(map(content, items))
    if old == new:
        return {at: at for at in range(len(old))}
    if len(old) > MAX_CHANGED_ITEMS:
        if any(not item.key or item.key[0] == "[" for item in base):
            raise NeedsJudgement("the list is too long")
        return {}
    places: dict[int, int] = {}
    for change, a, a_end, b, b_end in SequenceMatcher(None, old, new, False).get_opcodes():
        if change == "equal" or a_end - a == b_end - b:
            places.update(zip(range(b, b_end), range(a, a_end), strict=True))
    return places


def _order(named: Versions[Items]) -> list[str]:
    """Return the names of the merged items, in order."""
    base, ours, theirs = named
    our_new, their_new = ({name for name in side if name.startswith("\0new")} for side in named[1:])
    if our_new & their_new and our_new != their_new and not _is_set(named):
        raise NeedsJudgement("an item that both sides added may be meant twice")
    place = {name: number for number, name in enumerate(base, 1)}
    added: dict[int, list[str]] = {}
    for side in (ours, theirs):
        previous = 0
        for name in side:
            if name in base:
                if place[name] < previous:
                    raise NeedsJudgement("the items were reordered")
                previous = place[name]
            elif side is ours or name not in ours:
                added.setdefault(previous, []).append(name)
    names = added.get(0, [])
    for name, item in base.items():
        if name in ours and name in theirs:
            names.append(name)
        elif ours.get(name, theirs.get(name, item)).value != item.value:
            raise NeedsJudgement("one side changed an item that the other deleted")
        names += added.get(place[name], [])
    return _sorted_like_both_sides(names, named)


def _is_set(named: Versions[Items]) -> bool:
    """Say whether a list holds names, unlike the arguments of a command, numbers or tables."""
    items = (named.ours | named.theirs).values()
    return all(not item.key and re.match(r"""\s*["'][^-]""", item.value) for item in items)


def _sorted_like_both_sides(names: list[str], named: Versions[Items]) -> list[str]:
    items = named.theirs | named.ours
    if any(item.key.startswith("[") for item in items.values()):
        return names  # The order of TOML tables can carry meaning.
    labels = {name: _label(item) for name, item in items.items()}
    if not all(labels.values()):
        return names
    if not any(item.key for item in items.values()):
        # A list's order can carry meaning, and two items are in order half of the time by chance.
        is_long = max(len(named.ours), len(named.theirs)) > 2
        has_versions = any(re.search(r"[<>=]", item.value) for item in items.values())
        if any(label.startswith("-") for label in labels.values()) or not (is_long or has_versions):
            return names
    for order in _ORDERS:
        sides = ([order(labels[name]) for name in side] for side in (named.ours, named.theirs))
        if all(side == sorted(side) for side in sides):
            return sorted(names, key=lambda name: order(labels[name]))
    return names


def _label(item: Item) -> str:
    """Return the text that an item is sorted by, or nothing if it has none."""
    if item.key:
        return _bare_key(item)
    if requirement := _REQUIREMENT.fullmatch(item.value):
        return requirement[1]
    if item.value.isdecimal():
        return item.value.zfill(30)
    return item.value[1:-1] if item.value[:1] in ("'", '"') else ""


def _merge_item(language: Language, kind: Kind, name: str, named: Versions[Items]) -> Item:
    if name not in named.base:
        first, *others = (side[name] for side in (named.ours, named.theirs) if name in side)
        if all(other.value.strip() == first.value.strip() for other in others):
            return first
        # A package gets this key with its first dependency, so it is not a thing defined twice.
        if language is Language.JSON and name.lower().endswith("dependencies"):
            empty = first.value.partition("{")[0] + "{}"
            tables = Versions(empty, first.value, others[0].value)
            if all(table.lstrip().startswith("{") for table in tables):
                return replace(first, value=_merge(language, kind, tables))
        raise NeedsJudgement("both sides define the same key")
    item = named.map(lambda side: side[name])
    return Item(
        item.map(lambda each: each.lead).merged(),
        item.map(lambda each: each.key).merged(),
        _merge(language, kind, item.map(lambda each: each.value)),
        item.map(lambda each: each.comment).merged(),
    )


def _space(items: Items, named: Versions[Items], is_bracketed: bool) -> list[Item]:
    """Correct the white space before items that now follow another item than they did."""
    spaced = dict(items)
    _keep_group_leads_once(spaced, named)
    result = list(spaced.values())
    if not is_bracketed:
        return result
    sides = [[item.lead for item in side.values()] for side in (named.ours, named.theirs) if side]
    for leads in sides:
        if all("\n" in lead for lead in leads):
            plain = _last_line(leads[-1])
            return [item if "\n" in item.lead else replace(item, lead=plain) for item in result]
    between = next((lead for leads in sides for lead in leads[1:] if not lead.strip(" ")), " ")
    first = sides[0][0] if sides else ""
    return [
        item if item.lead.strip(" ") else replace(item, lead=between if position else first)
        for position, item in enumerate(result)
    ]


def _keep_group_leads_once(items: Items, named: Versions[Items]) -> None:
    """Where both sides added at the top of a group, its comment or blank line stays on top."""
    run: list[str] = []
    for name in list(items):
        if name not in named.base:
            run.append(name)
            continue
        lead = named.base[name].lead
        if lead.count("\n") > 1 and items[name].lead != lead and run:
            holders = [each for each in run if items[each].lead == lead]
            for each in holders:
                items[each] = replace(items[each], lead=items[name].lead)
            if holders:
                items[run[0]] = replace(items[run[0]], lead=lead)
        run = []


def _last_line(lead: str) -> str:
    newline = "\r\n" if "\r\n" in lead else "\n"
    return newline + lead.rpartition("\n")[2]
