"""Checks the promises from the outside. It shares no code with the daemon.

It reads the remote (its history, its reflog, and the receipts that gates left there) and what the
agents were told. Evidence lives nowhere but in the work log, so that is given to it as exported.
"""

import json
import re
import subprocess
from collections import Counter
from itertools import pairwise


def audit(remote, acknowledged, exported_log):
    """Return a sentence for each broken promise."""

    def git(*argv):
        return subprocess.check_output(["git", "-C", remote, *argv], text=True)

    def told(kind):
        return [each for each in acknowledged if each["kind"] == kind]

    def twice(values):
        return sorted(value for value, count in Counter(values).items() if count > 1)

    faults = []
    rows = git("log", "--format=%H %T %ae", "main").splitlines()
    commits = {row.split()[0]: row.split()[1:] for row in reversed(rows)}
    place = {commit: at for at, commit in enumerate(commits)}
    tips = git("reflog", "--format=%H", "main").split()[::-1]
    receipts = set((remote / "receipts").read_text().split())
    files = git("ls-tree", "-r", "--name-only", "main").split()

    for old, new in pairwise(tips):
        if not place.get(old, len(place)) < place.get(new, -1):
            faults.append(f"not forward: {old} to {new}")
    for tip in tips:
        tree, author = commits.get(tip, (None, ""))
        if not author.startswith("outsider") and tree not in receipts:
            faults.append(f"untested tip: {tip}")

    posts = [re.fullmatch(r"posts/sp-(\w+)-(.+)\.md", f) for f in files if f.startswith("posts/")]
    reserved = {each["slug"]: each["ticket"][3:] for each in told("ticket")}
    numbers = [post[1] for post in posts if reserved.get(post[2]) != post[1]]
    numbers += [each["ticket"][3:] for each in told("ticket")]
    faults += [f"duplicate number: {number}" for number in twice(numbers)]
    faults += [f"unnumbered: {post[0]}" for post in posts if not post[1].isdigit()]
    counted = json.loads(git("show", "main:counter.json"))["SP"]["next"]
    faults += [f"counter behind: {p[0]}" for p in posts if p[1].isdigit() and int(p[1]) >= counted]

    pieces = re.findall(r"(?m)^Piece (\S+)$", git("log", "--format=%B", "main"))
    faults += [f"landed twice: {slug}" for slug in twice(pieces) + twice(p[2] for p in posts)]
    faults += [f"bad work landed: {name}" for name in files if name.startswith("bad")]

    outcomes = {each["slug"]: each for each in told("outcome")}
    for each in told("submitted"):
        if outcomes.get(each["slug"], {}).get("state") not in ("landed", "rejected"):
            faults.append(f"stuck: {each['slug']}")
    on_target = {post[2]: f"SP-{post[1]}" for post in posts}
    for slug, each in outcomes.items():
        if each["state"] == "landed":
            if each["commit"] not in commits or each["tickets"] != [on_target.get(slug)]:
                faults.append(f"lost landing: {slug}")
        elif slug in on_target:
            faults.append(f"landed, though its agent was told otherwise: {slug}")
        elif each["state"] == "rejected" and not each["guilty"]:
            faults.append(f"wrongly blamed: {slug} ({each['message']})")
    faults += [f"lost outside push: {e['file']}" for e in told("outside") if e["file"] not in files]

    texts = {entry["seq"]: entry["text"] for entry in exported_log}
    faults += [
        f"lost evidence: {e['text']}" for e in told("evidence") if texts.get(e["seq"]) != e["text"]
    ]
    return faults
