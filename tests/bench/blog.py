"""python -m bench.blog CLONE: a night of nine agents on a real blog, with its own tools.

CLONE is a whole clone of chitienhsiehwork-ai/gu-log, and is not changed. It needs node 22, the
pnpm version that the blog names, and Playwright's Chromium in PLAYWRIGHT_BROWSERS_PATH.

The newest articles that nothing else links to are taken off the
blog and written again as drafts. One more draft lacks the scores that the blog's hook asks of a
numbered article, and must be rejected.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

from bench.scenes import scratch, show
from support.lab import at_once, write

POSTS, COUNTER = "src/content/posts", "scripts/article-counter.json"
GENERATORS = {
    "src/data/post-versions.json": "scripts/build-version-manifest.mjs",
    "src/data/post-reader-revisions.json": "scripts/build-reader-revision-manifest.mjs",
}
SETTINGS = f"""
[[gate]]
name = "posts"
run = "pnpm run validate:posts"
[worktree]
setup = "pnpm install --frozen-lockfile"
[counter]
file = "{COUNTER}"
[series.GP]
paths = ["{POSTS}/**"]
""" + "".join(
    f'[[generated]]\npaths = ["{file}"]\nrun = "node {script}"\n'
    for file, script in GENERATORS.items()
)
GOOD_ARTICLES = 9
SECONDS_BETWEEN_AGENTS = 20
# What the tools need to find their registry and their browser from a scratch home folder.
TOOL_VARIABLES = re.compile(r"(?i)CERT|_CA_|PROXY|^npm_config_|^PLAYWRIGHT_")


def must(lab, *argv, cwd=None):
    done = lab.run(*argv, cwd=cwd, timeout=1800)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def choose_articles(lab):
    """Yield the files of each article that no other source file refers to, newest first."""
    posts = (lab.repo / POSTS).glob("gp-[0-9]*.mdx")
    for post in sorted(posts, key=lambda post: -int(post.name.split("-")[1])):
        files = [f"{POSTS}/{name}" for name in (post.name, f"en-{post.name}")]
        ticket = re.match(r"gp-\d+", post.name)[0]
        citing = lab.run("git", "grep", "-ilw", ticket, "--", "src", "tests", "scripts")
        if set(citing.stdout.split()) - set(GENERATORS) == set(files):
            yield {name: (lab.repo / name).read_text() for name in files}


def as_draft(files):
    ticket = re.search(r"gp-\d+", next(iter(files)))[0]
    return {
        name.replace(ticket, "gp-pending"): text.replace(ticket, "gp-pending").replace(
            ticket.upper(), "GP-PENDING"
        )
        for name, text in files.items()
    }


def without_scores(draft):
    """The blog's hook lets a draft without scores pass only if its placeholder is quoted."""
    return {
        name: re.sub(r"(?m)^scores:\n( .*\n)+", "", text).replace(": GP-PENDING", ': "GP-PENDING"')
        for name, text in draft.items()
    }


def regenerate(lab, folder):
    for script in GENERATORS.values():
        must(lab, "node", script, cwd=folder)


def set_the_scene(lab, clone):
    """Make the blog as it would be without the articles, and return those as drafts."""
    lab.env |= {name: value for name, value in os.environ.items() if TOOL_VARIABLES.search(name)}
    lab.env.setdefault("npm_config_userconfig", str(Path.home() / ".npmrc"))
    lab.git("clone", "-q", "--bare", clone, lab.remote, cwd=lab.root)
    lab.git("clone", "-q", lab.remote, lab.repo, cwd=lab.root)
    must(lab, "pnpm", "install", "--frozen-lockfile", "--ignore-scripts")
    articles = [*choose_articles(lab)][: GOOD_ARTICLES + 1]
    removals = {name: None for files in articles for name in files}
    lab.commit(lab.repo, removals | {"coordinator.toml": SETTINGS}, "Take ten articles back")
    regenerate(lab, lab.repo)
    lab.git("commit", "-qa", "--amend", "--no-edit")
    lab.git("push", "-q")
    must(lab, "sh", "-c", "rm -r node_modules; pnpm install --frozen-lockfile")
    *good, last = map(as_draft, articles)
    return [*good[:4], without_scores(last), *good[4:]]


def act_as_agent(lab, position, draft):
    time.sleep(position * SECONDS_BETWEEN_AGENTS)
    started = must(lab, "agents-shim", "start", f"article-{position}", "--json")
    worktree = json.loads(started)["path"]
    write(worktree, draft)
    lab.git("add", "--all", cwd=worktree)
    must(lab, "git", "commit", "-m", "Add GP-PENDING", cwd=worktree)
    lab.submit(worktree)
    began = time.monotonic()
    outcome = lab.wait(worktree, 3600)
    print(position, outcome["message"], f"({time.monotonic() - began:.0f} s)", flush=True)
    return outcome


def check_the_morning(lab, outcomes, first_number):
    """Compare what landed with what the blog's own scripts make of a fresh clone."""
    fresh = lab.clone("fresh")
    must(lab, "pnpm", "install", "--frozen-lockfile", cwd=fresh)
    must(lab, "pnpm", "run", "validate:posts", cwd=fresh)
    regenerate(lab, fresh)
    tickets = sorted(ticket for outcome in outcomes for ticket in outcome["tickets"])
    last_number = first_number + GOOD_ARTICLES
    return {
        "only the bad one was rejected": [o["state"] for o in outcomes]
        == [*["landed"] * 4, "rejected", *["landed"] * 5],
        "numbers in a row": tickets == [f"GP-{n}" for n in range(first_number, last_number)],
        "counter": json.loads(lab.read(COUNTER))["GP"]["next"] == last_number,
        "generated files": not lab.git("status", "--porcelain", cwd=fresh),
    }


def main(clone):
    with scratch() as lab:
        drafts = set_the_scene(lab, Path(clone).resolve())
        first_number = json.loads(lab.read(COUNTER))["GP"]["next"]
        lab.serve()
        began = time.monotonic()
        outcomes = at_once(lambda each: act_as_agent(lab, *each), enumerate(drafts))
        minutes = (time.monotonic() - began) / 60
        facts = check_the_morning(lab, outcomes, first_number)
        show("The blog's night", facts | {"minutes": minutes})
        for outcome in outcomes:
            print(outcome.get("output") or "", end="")
        sys.exit(not all(facts.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
