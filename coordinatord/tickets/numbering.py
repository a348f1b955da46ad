"""Gives a submission its ticket numbers, refuses duplicates and updates the counter file.

An article is a group of files that share one number: a document, its translations and its
attachments. A draft is an article that still has a placeholder. A slug is the part of a file's name
that tells its article. The ledger says which files have which numbers at one commit.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agents_shim.text import some
from coordinatord.git.commands import Change, Git, TreeEntry
from coordinatord.git.trees import Edits, File
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal
from coordinatord.store.records import Number, Rename
from coordinatord.tickets import counter, placeholders
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.tickets.documents import read_documents
from coordinatord.tickets.ledger import (
    Claims,
    Ledger,
    claims_of,
    without_stray_numbers,
)
from coordinatord.tickets.series import (
    Catalogue,
    Series,
    is_attachment,
    longest_start,
    without_language,
)


@dataclass
class Numbered:
    """The edits that number one submission, and the ledger after those edits."""

    ledger: Ledger
    edits: Edits = field(default_factory=dict)
    numbers: list[Number] = field(default_factory=list)
    """Every id that a file gained, whether given now, reserved or picked by hand."""
    renames: dict[str, Rename] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


async def number(
    git: Git,
    allocator: TicketAllocator,
    ledger: Ledger,
    changes: Mapping[str, Change],
    task_id: int,
    earlier: Mapping[str, Rename],
) -> Numbered:
    """Number a submission's `changes`, on top of the commit that `ledger` describes.

    `earlier` maps the drafts that this task has already landed to their numbered paths.
    """
    covered = {
        path: change for path, change in changes.items() if allocator.catalogue.covering(path)
    }
    if allocator.counter_file and (edit := changes.get(allocator.counter_file)):
        [content] = await git.read([edit.new])
        ledger = ledger.with_counter(edit.new, content, allocator.catalogue)
    if not covered and not earlier:
        return Numbered(ledger)
    files = {path: change.new for path, change in covered.items()}
    contents = await read_documents(git, allocator.catalogue, files)
    mentioning = {
        path: covered[path].old
        for path, content in contents.items()
        if any(placeholders.mentions(series, content) for series in allocator.catalogue.values())
    }
    draft = _Draft(allocator, ledger, task_id, files, contents)
    before = await read_documents(git, allocator.catalogue, mentioning)
    try:
        for series in allocator.catalogue.values():
            draft.fill_in(series, covered, before, earlier)
    except placeholders.Ambiguous as why:
        raise Refusal(Reason.AMBIGUOUS_PLACEHOLDER, f"{why}.", f"Do so, {RESUBMIT}.") from None
    numbered = draft.finish()
    for each in numbered.numbers:
        # The number of a deleted article stays spent, unless that very file is brought back.
        holder, paths = allocator.holder(each), numbered.ledger.files(each)
        deleted = holder and holder.task_id != task_id and not ledger.files(each)
        if deleted and holder and holder.commit and not await git.files(holder.commit, *paths):
            cause = f"was given to task {holder.task}, whose article has since been deleted"
            raise _duplicate(allocator.catalogue[each.series], each, cause, holder.task, paths)
    others = {
        path: change
        for path, change in changes.items()
        if path not in numbered.edits and path != allocator.counter_file
    }
    if renames := {**earlier, **numbered.renames}:
        await _number_links(git, allocator.catalogue, others, renames, numbered)
    return numbered


async def _number_links(
    git: Git,
    catalogue: Catalogue,
    changes: Mapping[str, Change],
    renames: Mapping[str, Rename],
    numbered: Numbered,
) -> None:
    """In the files that are no articles, replace only the placeholders in links to drafts."""
    files = {path: change.new for path, change in changes.items()}
    contents = await read_documents(git, catalogue, files)
    for path, original in contents.items():
        mentioned = [
            series for series in catalogue.values() if placeholders.mentions(series, original)
        ]
        if not mentioned or not (entry := changes[path].new):
            continue
        content, [before] = original, await git.read([changes[path].old])
        for series in mentioned:
            numbers = placeholders.numbers_by_slug(series, renames)
            content = placeholders.rewrite_links(series, content, numbers)
            if placeholders.count(series, content) > placeholders.count(series, before or b""):
                numbered.notes.append(
                    f"{path} still says {series.placeholder}. Outside the series' paths, "
                    "only a link to a draft's file name gets its number."
                )
        if content != original:
            numbered.edits[path] = File(entry.mode, content)


def _is_placeholder(found: re.Match[str] | None) -> bool:
    """A series' patterns capture the digits of an id, and capture nothing for a placeholder."""
    return found is not None and not found.lastindex


def _duplicate(
    series: Series, number: Number, cause: str, owner: str | None, files: Iterable[str]
) -> Refusal:
    ticket = series.ticket(number.number)
    return Refusal(
        Reason.DUPLICATE_TICKET,
        f"{ticket} {cause}.",
        f"Replace it with {series.placeholder} in the text and {series.placeholder.lower()} in the "
        f"file name, or with a number from `agents-shim ticket {series.name}`; {RESUBMIT}.",
        files=sorted(files),
        ticket=ticket,
        owner=owner,
    )


def _deleted_since(series: Series, path: str, landed: Rename) -> Refusal:
    ticket = series.ticket(landed.number.number)
    return Refusal(
        Reason.DUPLICATE_TICKET,
        f"{path} has already landed as {ticket}, and that article has since been deleted.",
        f"Delete {path}. To bring the article back, save it as {landed.path} with the id {ticket}; "
        f"give a new article a name of its own. Then {RESUBMIT}.",
        files=[path],
        ticket=ticket,
    )


class _Draft:
    """The submission's files under the series' paths, as numbering changes them."""

    def __init__(
        self,
        allocator: TicketAllocator,
        ledger: Ledger,
        task_id: int,
        files: dict[str, TreeEntry | None],
        contents: dict[str, bytes],
    ) -> None:
        self._allocator, self._before, self._task_id = allocator, ledger, task_id
        self._files, self._contents = files, contents
        self._rewritten: set[str] = set()
        self._result = Numbered(ledger)

    def _claims(self) -> Claims:
        catalogue = self._allocator.catalogue
        claims = claims_of(catalogue, self._files, self._contents)
        # A picture may come before its article, under a number that was reserved for both.
        upcoming = {
            name: max(self._allocator.upcoming(name), self._before.next.get(name, 1))
            for name in catalogue
        }
        return without_stray_numbers(catalogue, claims, upcoming)

    def fill_in(
        self,
        series: Series,
        changes: Mapping[str, Change],
        before: Mapping[str, bytes],
        earlier: Mapping[str, Rename],
    ) -> None:
        """Choose numbers for one series' drafts, and replace the placeholders in the texts."""
        # A file that had the placeholder on the target, such as a template, keeps it.
        eligible = [
            path
            for path, change in changes.items()
            if change.new
            and series.covers(path)
            and not (change.old and series.pending.search(path))
            and not placeholders.mentions(series, before.get(path, b""))
        ]
        still_on_target = {
            path: each for path, each in earlier.items() if self._before.files(each.number)
        }
        landed = placeholders.numbers_by_slug(series, still_on_target)
        pending = [path for path in eligible if self._is_pending(series, path)]
        for path in pending:
            if path in earlier and path not in still_on_target:
                raise _deleted_since(series, path, earlier[path])
        articles = placeholders.group(series, pending, landed)
        numbers = self._pick(series, articles, still_on_target)
        number_by_path = {path: numbers[slug] for slug, paths in articles.items() for path in paths}
        only_new_number = numbers[next(iter(articles))] if len(articles) == 1 else None
        for path in eligible:
            content = self._contents.get(path, b"")
            if placeholders.mentions(series, content):
                stated, held = series.in_front_matter(content), self._held_by(series, path)
                if path in number_by_path:
                    meant: int | None = number_by_path[path]
                elif _is_placeholder(stated):
                    # The placeholder is in the id field, so it means the number in the file's name.
                    meant = held
                else:
                    # Elsewhere it cites the submission's new article, if there is exactly one.
                    meant = only_new_number or held
                self._contents[path] = placeholders.rewrite(series, path, content, meant, numbers)
                self._rewritten.add(path)
        for path, value in number_by_path.items():
            new_path = placeholders.rename(series, path, value)
            self._result.renames[path] = Rename(new_path, Number(series.name, value))

    def _is_pending(self, series: Series, path: str) -> bool:
        """Say whether a file needs a number: its name, or else its id field, has a placeholder."""
        stated = series.in_front_matter(self._contents.get(path, b""))
        if not (named := self._allocator.catalogue.named_in(path)):
            return _is_placeholder(stated)
        pending = named[0] is series and _is_placeholder(named[1])
        if pending and stated and not _is_placeholder(stated):
            raise placeholders.Ambiguous(
                f"{path} has a placeholder in its name and an id in its front matter; "
                "use the one or the other in both"
            )
        return pending

    def _held_by(self, series: Series, path: str) -> int | None:
        """Return the number that a file already has in this series, if any."""
        claims = self._allocator.catalogue.claims(path, self._contents[path])
        return next((claim.number for claim in claims if claim.series == series.name), None)

    def _pick(
        self, series: Series, articles: Mapping[str, list[str]], earlier: Mapping[str, Rename]
    ) -> dict[str, int]:
        """Return a number for each article's slug.

        A file that belongs to an article which this task landed earlier, such as a translation,
        gets that article's number. Every other article gets the next free number.
        """
        numbers = placeholders.numbers_by_slug(series, earlier)
        slug_by_path = series.slugs([*earlier, *(files[0] for files in articles.values())])
        landed_numbers = {slug_by_path[path]: each.number.number for path, each in earlier.items()}
        for slug, files in articles.items():
            if slug not in numbers and slug_by_path[files[0]] in landed_numbers:
                numbers[slug] = landed_numbers[slug_by_path[files[0]]]
            elif slug not in numbers:
                self._refuse_if_part_of_landed_article(series, slug, files)
        claims = self._claims()
        already_used = {
            n.number for held in claims.values() for n in held if n.series == series.name
        }
        offers = (
            n for n in self._allocator.offers(series.name, self._before) if n not in already_used
        )
        numbers |= {slug: next(offers) for slug in articles if slug not in numbers}
        return numbers

    def _refuse_if_part_of_landed_article(
        self, series: Series, slug: str, files: list[str]
    ) -> None:
        """Refuse a lone translation or attachment that is named like an article on the target."""
        if all(is_attachment(path) or without_language(path) != path for path in files):
            for path, held in self._before.claims.items():
                if held and series.covers(path) and longest_start(slug, [series.slug(path)]):
                    raise placeholders.Ambiguous(
                        f"{files[0]} could be a twin of {path} or a new article; "
                        "give it that article's id, or another name"
                    )

    def finish(self) -> Numbered:
        """Rename the files, refuse duplicate numbers, and update the counter file."""
        result = self._result
        self._move_files()
        claims = self._claims()
        result.ledger = self._before.with_claims(claims)
        gained = (held - self._before.claims.get(path, set()) for path, held in claims.items())
        result.numbers = sorted(frozenset().union(*gained))
        for each in result.numbers:
            self._refuse_duplicate(each)
        for path in claims.keys() - self._before.claims.keys():
            self._refuse_dotted_duplicate(path)
        if result.numbers:
            self._bump_counter()
        return result

    def _move_files(self) -> None:
        edits, renames = self._result.edits, self._result.renames
        for path in self._rewritten | renames.keys():
            entry = self._files[path]
            assert entry
            new_path = renames[path].path if path in renames else path
            content = self._contents.get(path, b"")
            if new_path != path:
                if self._files.get(new_path, self._before.claims.get(new_path)):
                    raise Refusal(
                        Reason.DUPLICATE_TICKET,
                        f"{path} has already landed as {new_path}.",
                        f"Run `agents-shim sync` and edit {new_path} instead, or give a new "
                        f"article a name of its own; {RESUBMIT}.",
                        files=[path],
                    )
                edits[path] = self._files[path] = None
                self._files[new_path], self._contents[new_path] = entry, content
            edits[new_path] = File(entry.mode, content) if path in self._rewritten else entry

    def _refuse_duplicate(self, number: Number) -> None:
        series = self._allocator.catalogue[number.series]
        old, new = self._before.files(number), self._result.ledger.files(number)
        holder = self._allocator.holder(number)
        owner = holder.task if holder else None
        if series.count_articles(new) > max(1, series.count_articles(old)):
            cause = (
                f"already belongs to {some(sorted(old & new))}"
                + (f", from task {owner}" if owner and holder and holder.commit else "")
                if old & new
                else "is used by more than one article of this submission"
            )
        elif (
            not old
            and holder
            and holder.state == "reserved"
            and holder.task_id not in (None, self._task_id)
        ):
            cause = f"is reserved by task {owner}"
        else:
            return
        raise _duplicate(series, number, cause, owner, new - old)

    def _refuse_dotted_duplicate(self, path: str) -> None:
        """Refuse a second article with an id such as 3.1. The ledger does not track such ids."""
        for series in self._allocator.catalogue.covering(path):
            if not self._files[path] or not (dotted := series.dotted_id(path)):
                continue
            same_id = [
                other
                for other in self._result.ledger.claims
                if series.dotted_id(other) == dotted and self._result.ledger.has_file(other)
            ]
            if series.count_articles(same_id) > 1:
                raise Refusal(
                    Reason.DUPLICATE_TICKET,
                    f"The id {dotted} is used by more than one of {some(sorted(same_id))}.",
                    f"Give {path} another id, {RESUBMIT}.",
                    files=[path],
                )

    def _bump_counter(self) -> None:
        ledger, path = self._result.ledger, self._allocator.counter_file
        if error := self._allocator.counter_error(ledger):
            raise error
        if path and ledger.counter:
            used = {number.series: ledger.next[number.series] for number in self._result.numbers}
            if (content := counter.write(ledger.counter, used)) != ledger.counter:
                self._result.edits[path] = File(ledger.counter_mode, content)
                self._result.ledger = ledger.with_counter(
                    TreeEntry(ledger.counter_mode, ""), content
                )
