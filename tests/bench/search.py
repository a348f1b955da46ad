"""Measure retrieval on repositories of your choice.

    python tests/bench/search.py recall REPOSITORY...
    python tests/bench/search.py latency CHECKOUT

A commit's message is the query, its parent is searched, and the files it changed are the answer.
"""

from __future__ import annotations

import os
import random
import re
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import NamedTuple
from unittest.mock import patch

import click

from coordinatord.search import DEFAULT_BUDGET, answer, rounds, search, words
from coordinatord.search.corpus import Corpus, Library
from coordinatord.search.source import Source

TOP = 10
RECENT_COMMITS = 1500
BASELINE = "BM25 + path"
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


class Case(NamedTuple):
    parent: str
    query: str
    changed: set[str]


def cases(repository: Path, most: int) -> list[Case]:
    """Spread cases evenly over the latest commits that say what they do and change few files."""
    source, usable = Source(repository), []
    for commit in source.log("HEAD", RECENT_COMMITS)[:-1]:
        query = re.sub(r"(?m)^[A-Za-z]+(-[A-Za-z]+)+: .*$", "", commit.message).strip()
        if 0 < len(commit.paths) <= TOP and len(query.split()) >= 3 and query[:6] != "Revert":
            usable.append(Case(f"{commit.id}^", query, set(commit.paths)))
    return usable[:: max(1, len(usable) // most)][:most]


def bm25(corpus: Corpus, query: str, with_path: bool) -> list[str]:
    totals: dict[str, float] = defaultdict(float)
    for term, times in Counter(term.text for term in words.scan(words.normal(query))).items():
        postings = corpus.index.postings(term)
        for field in (corpus.contents, corpus.paths) if with_path else (corpus.contents,):
            rarity, scores = field.match(postings)
            for path, score in scores.items():
                totals[path] += times * rarity * score
    return sorted(totals, key=lambda path: (-totals[path], path))


def grep(repository: Path, case: Case) -> list[str]:
    """Rank by how many of the query's words a file has, then by how often."""
    asked = {word for word in re.findall(r"\w{3,}", case.query.lower()) if words.count(word)}
    pattern = "|".join(sorted(asked, key=lambda word: (-len(word), word)))
    command = ["git", "-C", str(repository), "grep", "-IiPoz", "-e", pattern, case.parent]
    found = subprocess.run(command, capture_output=True)
    if found.returncode > 1:
        raise click.ClickException(os.fsdecode(found.stderr))
    distinct, often = defaultdict[str, set[str]](set), Counter[str]()
    for line, times in Counter(found.stdout.splitlines()).items():
        path, _, word = os.fsdecode(line).partition(":")[2].partition("\0")
        distinct[path].add(word.lower())
        often[path] += times
    return sorted(distinct, key=lambda path: (-len(distinct[path]), -often[path], path))


def ours(corpus: Corpus, query: str, most_rounds: int = rounds.MOST_ROUNDS) -> list[str]:
    found = answer.present(rounds.Search(corpus, query).run(most_rounds), DEFAULT_BUDGET)
    return [file["path"] for file in found["files"]]


def rankings(corpus: Corpus, query: str) -> Iterable[tuple[str, list[str]]]:
    yield "BM25", bm25(corpus, query, with_path=False)
    yield BASELINE, bm25(corpus, query, with_path=True)
    with patch.dict(rounds.WEIGHTS, history=0, activity=0):
        yield "no history", ours(corpus, query)
    yield "one round", ours(corpus, query, most_rounds=1)
    yield "ours", ours(corpus, query)


def gain(recalls: dict[str, list[float]], other: str) -> str:
    """Say how much better ours is, with a paired bootstrap interval over the queries."""

    def relative(pairs: list[tuple[float, float]]) -> float:
        return sum(mine for mine, _ in pairs) / (sum(theirs for _, theirs in pairs) or 1) - 1

    pairs, dice = list(zip(recalls["ours"], recalls[other], strict=True)), random.Random(0)
    cuts = quantiles((relative(dice.choices(pairs, k=len(pairs))) for _ in range(2000)), n=40)
    return f"over {other}: {relative(pairs):+.1%} (95%: {cuts[0]:+.1%} to {cuts[-1]:+.1%})"


def row(name: str, recalls: dict[str, list[float]]) -> str:
    means = ", ".join(f"{method} {fmean(values):.3f}" for method, values in recalls.items())
    return f"{name}: {len(recalls['ours'])} queries; {means}"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("repositories", nargs=-1, required=True, type=FOLDER)
@click.option("--queries", default=100, help="For each repository.")
@click.option("--grep/--no-grep", "with_grep", default=True, help="git grep takes the most time.")
def recall(repositories: list[Path], queries: int, with_grep: bool) -> None:
    """Print the mean recall at 10 of each method."""
    pooled: dict[str, list[float]] = defaultdict(list)
    empty = 0
    for repository in repositories:
        recalls: dict[str, list[float]] = defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            library = Library(Path(folder, "index"))
            for case in cases(repository, queries):
                corpus = library.consult(repository, case.parent, lambda corpus: corpus)
                # No search can find a file that the commit adds.
                if not (wanted := case.changed & corpus.files):
                    continue
                ranked = {"git grep": grep(repository, case)} if with_grep else {}
                ranked.update(rankings(corpus, case.query))
                empty += not ranked["ours"]
                for method, paths in ranked.items():
                    recalls[method].append(len(wanted.intersection(paths[:TOP])) / len(wanted))
        click.echo(row(str(repository), recalls))
        for method, values in recalls.items():
            pooled[method] += values
    click.echo(f"{row('all', pooled)}; {empty} answered with nothing")
    for other in ("BM25", BASELINE, "one round"):
        click.echo(gain(pooled, other))


@main.command()
@click.argument("checkout", type=FOLDER)
@click.option("--queries", default=100)
def latency(checkout: Path, queries: int) -> None:
    """Time whole searches, each with another message. Writes some files, and removes them again."""
    messages = [case.query for case in cases(checkout, queries)]
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory(dir=checkout, prefix="notes") as notes,
    ):
        index = Path(folder, "index")

        def timed(revision: str | None, query: str, write: str = "") -> float:
            if write:
                Path(notes, write).write_text(query)
            began = time.perf_counter()
            search(index, checkout, revision, query)
            return (time.perf_counter() - began) * 1000

        cold, files = timed(None, messages[0]) / 1000, len(Source(checkout).files("HEAD"))
        click.echo(f"{files} files: indexed in {cold:.1f} s, {index.stat().st_size >> 20} MiB")
        for name, times in {
            "revision": [timed("HEAD", query) for query in messages],
            "worktree": [timed(None, query) for query in messages],
            "worktree, a file edited again": [timed(None, query, "same") for query in messages],
            "worktree, one more file": [timed(None, q, str(n)) for n, q in enumerate(messages)],
            "another commit": [timed(f"HEAD~{n + 1}", q) for n, q in enumerate(messages[:20])],
        }.items():
            slow = quantiles(times, n=20, method="inclusive")[-1]
            click.echo(f"{name}: median {median(times):.0f} ms, 95th percentile {slow:.0f} ms")


if __name__ == "__main__":
    main()
