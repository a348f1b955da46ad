"""What `init` can see in a repository: its target, its gate's scripts and its numbered files."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from agents_shim.protocol import USAGE, Error
from coordinatord.config import SeriesSettings, Target
from coordinatord.git.commands import Git
from coordinatord.tickets import counter
from coordinatord.toolchains.commands import is_test_file

_NUMBERED = {
    r"(?:[a-z]{2}-)?([A-Za-z]{2,6})-(\d{1,6})(?![A-Za-z0-9])": None,
    r"(V)(\d+)__": "V{n}__",
    r"()(0\d{2,4})[-_](?!\d\d-)": "{n:0%d}",
}
# Python files are not among these. A migration in Python names its parent, so renumbering one would
# not resolve a conflict.
_DOCUMENTS = (".md", ".mdx", ".rst", ".txt", ".adoc", ".html", ".sql")
_NOT_OURS = re.compile(
    r"\..*|tests?|__\w+__|testdata|fixtures?|examples?|vendor|third.party|node_modules|dist|build"
)


async def target(git: Git) -> Target:
    current = (await git.run("symbolic-ref", "--quiet", "--short", "HEAD", check=False)).text
    remotes = (await git.text("remote")).split()
    tracked = await git.config(f"branch.{current}.remote")
    remote = next((each for each in (tracked, "origin", *remotes) if each in remotes), "")
    guesses = ["main", "master", "trunk", current]
    if remote:
        asked = await git.run("ls-remote", "--symref", remote, "HEAD", timeout=15, check=False)
        noted = await git.run("symbolic-ref", "--quiet", f"refs/remotes/{remote}/HEAD", check=False)
        if named := re.match(r"ref: refs/heads/(\S+)", asked.text):
            return Target(remote, named[1])
        guesses.insert(0, noted.text.removeprefix(f"refs/remotes/{remote}/"))
    for folder in (f"remotes/{remote}", "heads"):
        for branch in filter(None, guesses):
            if await git.resolve(f"refs/{folder}/{branch}"):
                return Target(remote, branch)
    raise Error("no_branch", "No branch is checked out.", "git switch BRANCH", USAGE)


def scripts(gate: str, files: Collection[str]) -> list[str]:
    """Return the tracked files that a gate runs, where its command shows them."""
    try:
        words = [word.removeprefix("./") for word in shlex.split(gate)]
    except ValueError:
        return []
    named = (word for word in dict.fromkeys(words) if word in files)
    # Adding a test must not need the operator's approval.
    return [name for name in named if name.endswith(".sh") or not is_test_file(name)]


def counter_file(folder: Path, files: Collection[str]) -> tuple[str | None, Mapping[str, int]]:
    named = [
        name for name in files if re.search(r"(?i)(count|ticket|sequence|ids)[^/]*\.json\Z", name)
    ]
    for name in named[:50]:
        with suppress(counter.Unreadable, OSError):
            if numbers := counter.read((folder / name).read_bytes()):
                return name, numbers
    return None, {}


def _numbered_files(files: Collection[str]) -> dict[tuple[str, str | None], dict[str, set[int]]]:
    """Return the numbers in each folder, by the name and format of the series that they suggest."""
    seen: dict[tuple[str, str | None], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in map(PurePosixPath, files):
        if path.suffix not in _DOCUMENTS or any(map(_NOT_OURS.fullmatch, path.parent.parts)):
            continue
        for pattern, form in _NUMBERED.items():
            if (found := re.match(pattern, path.name)) and path.parent.name:
                name = found[1] or re.sub(r"^\d+|[^A-Za-z0-9]", "", path.parent.name) or "N"
                form = form and form.replace("%d", str(len(found[2])))
                seen[name.upper(), form][str(path.parent)].add(int(found[2]))
    return seen


def _is_sequence(numbers: Collection[int], at_least: int) -> bool:
    """The numbers in utf-8, utf-16 and utf-32 are too far apart to have been counted up."""
    return len(numbers) >= at_least and max(numbers) - min(numbers) < 2 * len(numbers)


def series(files: Collection[str], counted: Collection[str]) -> dict[str, SeriesSettings]:
    """Propose a series for each name in the counter, and each folder of numbered documents."""
    spelled = {
        name.upper(): name for name in counted if re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", name)
    }
    proposed: dict[str, SeriesSettings] = {}
    for (name, form), folders in _numbered_files(files).items():
        if name in spelled:
            # Notes and sources are often named after the articles that they belong to.
            most = max(map(len, folders.values()))
            chosen = [folder for folder, numbers in folders.items() if 2 * len(numbers) > most]
        else:
            # Numbers in two folders are two sequences, which one series would wrongly join.
            chosen = [*folders] if len(folders) == 1 else []
            chosen = [each for each in chosen if _is_sequence(folders[each], 2 if form else 3)]
        if chosen:
            paths = tuple(f"{folder}/**" for folder in sorted(chosen))
            proposed[spelled.get(name, name)] = SeriesSettings(paths, form)
    known = [each.paths for name, each in proposed.items() if name in counted]
    for name in spelled.values():
        proposed.setdefault(name, SeriesSettings(known[0] if known else ("posts/**",)))
    return proposed
