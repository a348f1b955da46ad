"""The message and author of the commit that a submission lands as."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from agents_shim.text import printable, redact, some
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.change import Commit, Work
from coordinatord.landing.skip_marks import has_skip_mark, without_skip_marks

_TRAILER = re.compile(r"[A-Za-z][\w-]*: \S.*")
_CREDIT = re.compile(r"(?i)(co-authored|signed-off)-by:")
# Such a word may have a counter, as in "wip 2". "Fix #12" and "1.2.0" do say something.
_EMPTY_WORDS = re.compile(
    r"(?i)(\[?(wip|work in progress|te?mp|checkpoint|save|commit|changes|updates?|fix(es)?)\]?)?"
    r"((?<=\w) ?\d\d?)?[ .:!-]*"
)
_UNFINISHED = re.compile(r"(?i)(wip:?|\[wip\]|(fixup|squash|amend)!) +(?=\w)")
_OURS = re.compile(r"(?i)(?<=\n)(?=(task|ticket)[ \t]*:)")


def authored(work: Work, merged: Merged) -> list[Commit]:
    """Return the task's new commits oldest first, without the merges that brought others in."""
    not_merged_in, _ = work.split(merged.merged_branches(work))
    commits = [each for each in not_merged_in if each in merged.commits] or list(work.commits)
    return ([each for each in commits if len(each.parents) < 2] or commits)[::-1]


def compose(
    commits: Sequence[Commit],
    task: str,
    tickets: Sequence[str],
    squash: bool,
    given: str | None = None,
    files: Sequence[str] = (),
) -> str:
    """`given` is the message that the agent submitted with, and `files` are those it changes."""
    body, trailers = _squash(commits, task, files) if squash else (f"Merge task {task}", [])
    if given:
        credits = [line for line in trailers if _CREDIT.match(line)]
        body, trailers = _split_trailers(given)
        trailers += credits
    trailers += [f"Task: {task}", *(f"Ticket: {ticket}" for ticket in tickets)]
    return f"{_join(body, trailers)}\n"


def squashed(commits: Sequence[Commit], task: str, files: Sequence[str]) -> str:
    """Return the message for a squash that was given none, without the daemon's own trailers."""
    return _join(*_squash(commits, task, files))


def _squash(commits: Sequence[Commit], task: str, files: Sequence[str]) -> tuple[str, list[str]]:
    # One commit's wish to skip CI must not cover the others' changes.
    all_skip_ci = all(has_skip_mark(commit.message) for commit in commits)
    texts = [c.message if all_skip_ci else without_skip_marks(c.message) for c in commits]
    parts = [_split_trailers(text) for text in texts]
    bodies = _with_telling_subject([body for body, _ in parts if body], task, files)
    trailers = [line for _, lines in parts for line in lines]
    others = (commit for commit in commits if commit.email != commits[0].email)
    trailers += [f"Co-authored-by: {commit.name} <{commit.email}>" for commit in others]
    return "\n\n".join(bodies), trailers


def _join(body: str, trailers: Sequence[str]) -> str:
    return "\n\n".join(filter(None, [body, "\n".join(dict.fromkeys(trailers))]))


def _split_trailers(message: str) -> tuple[str, list[str]]:
    # Only the daemon names a task or a ticket.
    text = _OURS.sub("> ", redact(message.strip()))
    body, _, last = text.rpartition("\n\n")
    if body and all(map(_TRAILER.fullmatch, last.split("\n"))):
        return body, last.split("\n")
    return text, []


def _with_telling_subject(bodies: Sequence[str], task: str, files: Sequence[str]) -> list[str]:
    """Drop messages such as "wip", and begin with the first subject that says something."""
    kept = [body for body in bodies if not _EMPTY_WORDS.fullmatch(body)]
    for at, body in enumerate(kept):
        subject = body.partition("\n")[0]
        if not (_EMPTY_WORDS.fullmatch(subject) or _UNFINISHED.match(subject)):
            return [body, *kept[:at], *kept[at + 1 :]]
    # In "wip: add the parser", the words after the mark still make a subject.
    if kept and (rest := _UNFINISHED.sub("", kept[0], count=1)) != kept[0]:
        return [rest, *kept[1:]]
    names = some(dict.fromkeys(printable(posixpath.basename(path)) for path in files), 2)
    return [f"{task}: change {names}" if names else task, *kept]
