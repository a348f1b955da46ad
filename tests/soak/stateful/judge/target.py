"""Promises 1 and 2: what the target has been at."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

from soak.stateful.record import Fault

_ARTICLE = re.compile(r"posts/(sp-\w+)-(story\d+)\.md")


def moves_forward_to_passing_trees(case):
    clone, by_landing = case.clone, {each.landing: each for each in case.landed}
    for old, new in pairwise(case.tips):
        if not clone.contains(new, old):
            yield Fault("target moved back", f"from {old} to {new}")
        if new in case.record.pushed_by_hand:
            continue
        for commit in clone.git("rev-list", "--first-parent", f"{old}..{new}").split():
            if commit not in by_landing:
                yield Fault("landed untold", f"no submission is said to have landed as {commit}")
        if last := by_landing.get(new):
            for gate in sorted(clone.failing_gates(new) & _gates_due(clone, last, old, new)):
                yield Fault("red tip", f"{last} landed, and {gate} fails in a fresh clone")
            if last.always("generator", "on") and not clone.is_regenerated(new):
                yield Fault("wrongly generated", f"{last} landed with another index")


def _gates_due(clone, submission, old, new):
    lint_settings = ("always", "filtered") if clone.changed(old, new, "docs") else ("always",)
    is_due = {
        "tests": True,
        "lint": submission.always("lint", *lint_settings),
        "ci": submission.always("ci", "on"),
    }
    return {gate for gate in is_due if is_due[gate]}


def _articles(clone, commit):
    return {match.groups() for match in map(_ARTICLE.fullmatch, clone.files(commit)) if match}


def numbers_are_unique(case):
    stories = defaultdict(set)
    for ticket, story in case.record.tickets:
        stories[ticket.lower()].add(story)
    for each in case.landed:
        articles = _articles(case.clone, each.landing)
        added = articles - _articles(case.clone, f"{each.landing}~")
        numbered = Counter(story for ticket, story in articles if ticket != "sp-pending")
        for ticket, story in added:
            if ticket != "sp-pending":
                stories[ticket].add(story)
                if numbered[story] > 1:
                    yield Fault("article numbered twice", f"{story}, by {each}")
            elif each.task and each.always("series", "on"):
                yield Fault("article not numbered", f"{story}, by {each}")
    for ticket, names in stories.items():
        if len(names) > 1:
            yield Fault("number given twice", f"{ticket} to {sorted(names)}")
