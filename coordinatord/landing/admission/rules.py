"""The rules on what may land. Each is one function of the proposed change."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from agents_shim.text import some
from coordinatord import toolchains
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import GITLINK, Git
from coordinatord.landing.admission.borrowing import how_to_drop, unlanded_borrowings
from coordinatord.landing.admission.files import LARGE_FILE_BYTES, FileFacts
from coordinatord.landing.admission.gate_definition import GateDefinitions
from coordinatord.landing.admission.ignore_rules import no_longer_ignored
from coordinatord.landing.admission.reverts import undone_files
from coordinatord.landing.change import ProposedChange
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason
from coordinatord.system.layout import CONFIG_NAME
from coordinatord.system.patterns import matcher

# What git itself writes after a closing marker, apart from the name of a branch.
_GITS_LABEL = re.compile(
    r"(parent of )?[0-9a-f]{7,64}\b.*|theirs|Stashed changes|(FETCH|MERGE)_HEAD"
)


@dataclass(frozen=True)
class Case:
    """A proposed change, with the means to look things up about it."""

    change: ProposedChange
    files: Mapping[str, FileFacts]
    secrets: Mapping[str, str]
    room: CleanRoom
    operator_git: Git
    store: Store
    gate_definitions: GateDefinitions

    @property
    def provided(self) -> Sequence[str]:
        """The files and folders that were copied or installed into the task's worktree."""
        worktree = self.store.worktrees.get(self.change.work.task.worktree)
        return worktree.provided if worktree else ()

    @property
    def added(self) -> list[str]:
        return [
            path for path, change in self.change.changes.items() if change.new and not change.old
        ]


@dataclass(frozen=True)
class Objection:
    reason: Reason
    message: str
    files: Sequence[str] = ()
    cure: str = ""
    is_hold: bool = False
    """The operator may approve it. Otherwise it is rejected."""


def _folders_of(path: str) -> list[str]:
    """Return a/b/c as a, a/b and a/b/c."""
    return list(accumulate(path.split("/"), posixpath.join))


async def conflict_markers(case: Case) -> Objection | None:
    """Markers with git's own labels are refused, unless a code fence may make them an example."""
    real, doubtful, changes = set(), set(), case.change.changes
    moved = {change.old.blob for change in changes.values() if change.old}
    for path, facts in case.files.items():
        if not facts.conflicts or ((new := changes[path].new) and new.blob in moved):
            continue
        for block in facts.conflicts:
            label = block.label.partition(":")[0].strip()
            is_gits = _GITS_LABEL.fullmatch(label) or await case.operator_git.resolve(
                f"{label}^{{commit}}"
            )
            if is_gits and not block.is_in_code_fence:
                real.add(path)
            elif is_gits or not block.is_in_code_fence:
                doubtful.add(path)
    if not (files := sorted(real or doubtful)):
        return None
    text = f"Conflict markers were committed in {some(files)}."
    return Objection(Reason.CONFLICT_MARKERS, text, files, "Resolve the conflict", is_hold=not real)


async def local_files(case: Case) -> Objection | None:
    provided = {*case.provided, *toolchains.install_folders(case.added)}
    found = sorted({folder for path in case.added for folder in _folders_of(path)} & provided)
    if not found:
        return None
    return Objection(
        Reason.LOCAL_FILE,
        f"It adds {some(found)}, which was copied or installed into the worktree and is not "
        "source.",
        found,
        "Take it out with `git rm -r --cached`, and have .gitignore ignore "
        f"it{_in_every_commit(case)}",
    )


async def unignored_local_files(case: Case) -> Objection | None:
    """Once this had landed, every later task would commit those files, and be refused for it."""
    if not (found := await no_longer_ignored(case.room.git, case.change, case.provided)):
        return None
    text = f"It stops ignoring {some(found)}, which is copied or installed into every worktree."
    cure = "Put the rule back into .gitignore, and submit again."
    return Objection(Reason.UNIGNORES_LOCAL_FILE, text, found, cure, is_hold=True)


async def outside_links(case: Case) -> Objection | None:
    def leaves(path: str, link: str) -> bool:
        destination = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
        return destination.partition("/")[0] in ("", "..", ".git") and destination != "/dev/null"

    if not (
        found := [p for p, facts in case.files.items() if facts.link and leaves(p, facts.link)]
    ):
        return None
    text = f"The link {some(found)} points outside the repository, so it would work nowhere else."
    return Objection(Reason.OUTSIDE_LINK, text, found, "Take it out with `git rm --cached`")


async def nested_repositories(case: Case) -> Objection | None:
    changes = case.change.changes.items()
    new = [
        p
        for p, c in changes
        if c.new and c.new.mode == GITLINK and (not c.old or c.old.mode != GITLINK)
    ]
    if not new:
        return None
    declared = (await case.change.read_new(case.room.git, ".gitmodules") or b"").decode(
        errors="replace"
    )
    listed = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$', declared)
    if not (found := [path for path in new if path not in listed]):
        return None
    return Objection(
        Reason.NESTED_REPOSITORY,
        f"{some(found)} is a git repository of its own, so none of its files would land.",
        found,
        "Run `git rm --cached` on it, move its .git folder out of the worktree, and add it again",
    )


async def name_clashes(case: Case) -> Objection | None:
    """On macOS and Windows, two names that differ only in case or Unicode form are one file."""
    if not (new_names := {name for path in case.added for name in _folders_of(path)}):
        return None
    git, change = case.room.git, case.change
    parents = {posixpath.dirname(name) for name in new_names}
    existing = await git.names_in(change.base, parents)
    spellings = defaultdict(set)
    for name in existing | new_names:
        spellings[unicodedata.normalize("NFC", name).casefold()].add(name)
    for names in spellings.values():
        if len(names) > 1 and names - existing:
            deleted = {path for path, each in change.changes.items() if not each.new}
            names -= {
                n for n in names - new_names if (await git.files(change.base, n)).keys() <= deleted
            }
        if len(names) > 1 and names - existing:
            text = f"{' and '.join(sorted(names))} would be one name on macOS and Windows."
            return Objection(Reason.NAME_CLASH, text, sorted(names), "Rename yours with `git mv`")
    return None


async def foreign_commits(case: Case) -> Objection | None:
    change = case.change
    if not (borrowed := await unlanded_borrowings(case.room.git, case.store, change)):
        return None
    sources = " and of ".join(dict.fromkeys(each.source for each in borrowed))
    text = f"It carries commits of {sources}, which have not landed."
    lenders = [case.store.tasks.get(each.task_id or 0) for each in borrowed]
    if all(each and not each.finished for each in lenders):
        text += " It goes on by itself once they have."
    cure = f"To land without them, {how_to_drop(change, borrowed)}, and submit again."
    return Objection(Reason.FOREIGN_COMMITS, text, cure=cure, is_hold=True)


async def reverts(case: Case) -> Objection | None:
    change = case.change
    own = case.store.submissions.of_task(change.work.task.id)
    landings = {each.landing.commit for each in own if each.landing}
    changes = {p: c for p, c in change.changes.items() if p != change.config.counter_file}
    undone = await undone_files(
        case.room, case.operator_git, change.base, change.work, changes, landings
    )
    if not undone:
        return None
    text = f"It undoes work that landed after the task began, in {some(undone)}."
    return Objection(Reason.REVERTS_LANDED_WORK, text, undone, is_hold=True)


async def protected_paths(case: Case) -> Objection | None:
    is_protected = matcher(case.change.config.queue.protected)
    # On macOS, a name in another case is the same file.
    found = [
        path for path in case.change.changes if path.casefold() == CONFIG_NAME or is_protected(path)
    ]
    if not found:
        return None
    return Objection(
        Reason.PROTECTED_PATH, f"It changes the protected {some(found)}.", found, is_hold=True
    )


async def gate_changes(case: Case) -> Objection | None:
    is_protected = matcher(case.change.config.queue.protected)
    parts = [
        part
        for part in await case.gate_definitions.changed_parts(case.change)
        if not is_protected(part.file)
    ]
    if not parts:
        return None
    text = f"It changes what the gates run: {some(map(str, parts))}."
    return Objection(Reason.CHANGES_GATE, text, sorted({part.file for part in parts}), is_hold=True)


async def large_files(case: Case) -> Objection | None:
    if not (found := [path for path, facts in case.files.items() if facts.size > LARGE_FILE_BYTES]):
        return None
    text = f"{some(found)} is over {LARGE_FILE_BYTES // 10**6} MB, and would stay in every clone."
    return Objection(Reason.LARGE_FILE, text, found, is_hold=True)


async def known_secrets(case: Case) -> Objection | None:
    leaked = set()
    for name in {name for facts in case.files.values() for name in facts.secrets}:
        # A value that the target already holds, such as an example's, is no secret.
        search = ("grep", "--quiet", "--fixed-strings", "-f", "-", case.change.tip)
        value = case.secrets[name].encode(errors="surrogateescape")
        if not (await case.room.git.run(*search, stdin=value, check=False)).ok:
            leaked.add(name)
    if not (
        found := [path for path, facts in case.files.items() if leaked.intersection(facts.secrets)]
    ):
        return None
    text = f"{some(found)} holds the value of the secret {some(sorted(leaked))}."
    return Objection(Reason.KNOWN_SECRET, text, found, is_hold=True)


def _in_every_commit(case: Case) -> str:
    return ", in every commit" if case.change.config.queue.strategy == "merge" else ""


Rule = Callable[[Case], Awaitable[Objection | None]]
# These judge single files, so they also apply to each commit that lands with its history.
CONTENT_RULES: tuple[Rule, ...] = (local_files, large_files, known_secrets)
RULES: tuple[Rule, ...] = (
    *(conflict_markers, outside_links, nested_repositories, name_clashes),
    *(reverts, protected_paths, gate_changes, unignored_local_files, foreign_commits),
    *CONTENT_RULES,
)
