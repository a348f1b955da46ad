"""Replay a history as concurrent work, and compare each automatic resolution with the real commit.

    python tests/bench/resolutions.py CLONE [--windows 8] [--size 10] [--verbose]

A window is SIZE consecutive changes. Each is rewritten as if its author had started from the
window's base, and they are merged in turn. A change that edits lines which the window itself added
depends on another, and is left out. Only merging is measured: there is no daemon, no gate and no
tool for lock files. CLONE is only read.

Read each report of lost lines: a heading that two changes add is kept once, and is reported if the
real history has it twice, as when a release renamed "Unreleased" between the two.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import click

from coordinatord import toolchains
from coordinatord.git import trees
from coordinatord.git.commands import Git
from coordinatord.landing.candidates.resolve import resolve
from coordinatord.landing.candidates.resolve.versions import NeedsJudgement

CHANGELOG = re.compile(r"(?i)(^|/)(changes|changelog|history|news)(\.\w+)?$")
# A merge of one long-lived branch into another is not one person's change.
BRANCH_MERGE = re.compile(
    r"(?i)merge (remote-tracking )?(branch )?['`]?(origin/)?(stable|main|master|develop|release|\d)"
)


class Dependent(Exception):
    """The change cannot be written without an earlier change of its window."""


def lines(content: bytes | None) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", content or b"")


async def hunks(git: Git, old: str, new: str, path: str) -> list[tuple[range, range]]:
    """Return the lines that each hunk replaces and those that replace them, counted from zero."""

    def span(start: str, length: str) -> range:
        count = int(length or 1)
        first = int(start) - bool(count)
        return range(first, first + count)

    diff = await git.text("diff", "-U0", "--histogram", "--no-renames", old, new, "--", path)
    headers = re.findall(r"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", diff)
    return [(span(*header[:2]), span(*header[2:])) for header in headers]


async def rewrite(git: Git, base: str, commit: str, path: str) -> bytes | None:
    """Return the file as the commit's author would have left it, starting from the base."""
    start, before, after = await git.read(f"{at}:{path}" for at in (base, f"{commit}^", commit))
    if start == before:
        return after
    if start is None or before is None or after is None or b"\0" in start + after:
        raise Dependent
    result, written = lines(start), lines(after)
    # For each line of the parent: whether the window added it, and where it ends in the base.
    origins: list[tuple[bool, int]] = []
    done = 0
    for old, new in await hunks(git, base, f"{commit}^", path):
        origins += [(False, at + 1) for at in range(done, old.start)]
        origins += [(True, old.stop)] * len(new)
        done = old.stop
    origins += [(False, at + 1) for at in range(done, len(result))]
    for old, new in reversed(await hunks(git, f"{commit}^", commit, path)):
        if old:
            at = origins[old.start][1] - 1
            if origins[old.start : old.stop] != [(False, at + n + 1) for n in range(len(old))]:
                raise Dependent
        else:
            follows_new, at = origins[old.start - 1] if old.start else (False, 0)
            precedes_new = old.start < len(origins) and origins[old.start][0]
            if follows_new and precedes_new and not CHANGELOG.search(path):
                raise Dependent
        result[at : at + len(old)] = written[new.start : new.stop]
    return b"".join(result)


async def compare(git: Git, commit: str, path: str, versions: list[bytes], merged: bytes) -> str:
    """Compare a resolution with the maintainers' file, apart from changes that did not land."""
    parent, real = await git.read([f"{commit}^:{path}", f"{commit}:{path}"])
    if merged == real:
        return "identical"
    made, target, before, after = (
        Counter(line.strip() for line in lines(content) if line.strip())
        for content in (merged, versions[1], parent, real)
    )
    expected = target + after - before
    if lost := expected - made:
        return f"LOST LINES {list(lost)}"
    if repeated := made - expected:
        return f"REPEATED LINES {list(repeated)}"
    return "same lines in another order or spacing" if parent == versions[1] else "same lines added"


async def land(git: Git, tip: str, branch: str, commit: str) -> tuple[str | None, dict[str, str]]:
    """Return the new tip unless a conflict is left, and what became of each conflict."""
    merge = await trees.merge(git, tip, branch)
    edits: trees.Edits = {}
    outcomes = {}
    for path, stages in merge.conflicts.items():
        outcomes[path] = "left"
        if toolchains.owner_of_lock_file(path):
            outcomes[path] = "left (lock file)"
        elif len(stages) == 3 and all(entry.is_file for entry in stages.values()):
            versions = [blob or b"" for blob in await git.read(stages[n] for n in (1, 2, 3))]
            with suppress(NeedsJudgement):
                merged = await resolve(git, path, *versions)
                edits[path] = trees.File(stages[trees.OURS].mode, merged)
                outcomes[path] = await compare(git, commit, path, versions, merged)
    if not merge.clean and (not edits or len(edits) < len(outcomes)):
        return None, outcomes
    return await trees.scaffold(git, await trees.edit(git, merge.tree, edits), [tip]), outcomes


async def branch_for(git: Git, base: str, commit: str) -> str:
    edits: trees.Edits = {}
    for path, change in (await git.diff(f"{commit}^", commit)).items():
        content = await rewrite(git, base, commit, path)
        edits[path] = change.new if content is None else trees.File(change.new.mode, content)
    if not edits:
        raise Dependent
    tree = await trees.edit(git, await git.text("rev-parse", f"{base}^{{tree}}"), edits)
    return await trees.scaffold(git, tree, [base])


async def replay(git: Git, windows: int, size: int, verbose: bool) -> None:
    log = (await git.text("log", "--first-parent", "--format=%H %s")).split("\n")
    commits = [row[:40] for row in log[:-1] if not BRANCH_MERGE.match(row[41:])]
    tried = landed = landed_by_git = 0
    conflicts = Counter[str]()
    for number in range(min(windows, len(commits) // size)):
        window = commits[number * size : (number + 1) * size][::-1]
        base = tip = plain_tip = await git.text("rev-parse", f"{window[0]}^")
        for commit in window:
            try:
                branch = await branch_for(git, base, commit)
            except Dependent:
                continue
            tried += 1
            if (plain := await trees.merge(git, plain_tip, branch)).clean:
                plain_tip = await trees.scaffold(git, plain.tree, [plain_tip])
                landed_by_git += 1
            new_tip, outcomes = await land(git, tip, branch, commit)
            for path, outcome in outcomes.items():
                conflicts[outcome.partition(" [")[0]] += 1
                if verbose or outcome[0].isupper():
                    click.echo(f"{commit[:10]} {path}: {outcome} (merge {tip[:10]} {branch[:10]})")
            tip = new_tip or tip
            landed += bool(new_tip)
    click.echo(f"At {log[0][:10]}: {tried} independent changes")
    for label, count in (("with git alone", landed_by_git), ("with resolutions", landed)):
        click.echo(f"{count:4} land {label}: {count / max(tried, 1):.1%}")
    for outcome, count in conflicts.most_common():
        click.echo(f"{count:4} conflicting files: {outcome}")


@click.command(help=__doc__)
@click.argument("clone", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--windows", default=8)
@click.option("--size", default=10)
@click.option("--verbose", is_flag=True, help="Print every conflict.")
def main(clone: Path, windows: int, size: int, verbose: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.git")
        subprocess.run(["git", "clone", "-q", "--bare", "--shared", clone, copy], check=True)
        anyio.run(partial(replay, Git(copy), windows, size, verbose))


if __name__ == "__main__":
    main()
