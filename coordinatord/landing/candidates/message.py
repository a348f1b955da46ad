"""The message and author of the commit that a submission lands as."""

from __future__ import annotations

import re
from collections.abc import Sequence

from agents_shim.text import redact
from coordinatord.landing.change import Commit

_TRAILER = re.compile(r"[A-Za-z][\w-]*: \S.*")
_SKIP_CI = re.compile(
    r"(?im)[ \t]*(\[(skip[ -]ci|ci[ -]skip|no ci|skip actions|actions skip)\]|^skip-checks: *true$)"
)
_OURS = re.compile(r"(?i)(?<=\n)(?=(task|ticket)[ \t]*:)")


def authored(commits: Sequence[Commit]) -> list[Commit]:
    """Return the commits oldest first, without the merges that only brought the target in."""
    return ([c for c in commits if len(c.parents) < 2] or list(commits))[::-1]


def compose(commits: Sequence[Commit], task: str, tickets: Sequence[str], squash: bool) -> str:
    bodies, trailers = [f"Merge task {task}"], []
    if squash:
        bodies = []
        # One commit's wish to skip CI must not cover the others' changes.
        all_skip_ci = all(_SKIP_CI.search(commit.message) for commit in commits)
        for commit in commits:
            # Only the daemon names a task or a ticket.
            text = commit.message if all_skip_ci else _SKIP_CI.sub("", commit.message)
            text = _OURS.sub("> ", redact(text.strip()))
            body, _, last = text.rpartition("\n\n")
            if body and all(map(_TRAILER.fullmatch, last.split("\n"))):
                text = body
                trailers += last.split("\n")
            bodies += [text] if text else []
        others = (commit for commit in commits if commit.email != commits[0].email)
        trailers += [f"Co-authored-by: {commit.name} <{commit.email}>" for commit in others]
    trailers += [f"Task: {task}", *(f"Ticket: {ticket}" for ticket in tickets)]
    return "\n\n".join([*(bodies or [task]), "\n".join(dict.fromkeys(trailers))]) + "\n"
