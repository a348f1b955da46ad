"""Hooks that use the stash, which all worktrees share, run in one task at a time."""

import pytest

from support.lab import at_once, eventually, write

# Like lint-staged, this finds its backup by position, and drops that position a moment later.
STASHING = """#!/bin/sh
test -e "$(dirname "$0")/helper" && test ! -e ugly || exit 1
git stash store -m "backup $$" "$(git stash create)"
place=$(git stash list | grep "backup $$" | cut -d: -f1)
sleep 0.2
git stash drop -q "$place"
"""
MANIFEST = {"package.json": '{"devDependencies": {"lint-staged": "*"}}'}


@pytest.mark.parametrize("folder", [".git/hooks", "build/hooks"])
def test_commits_at_once_keep_the_operators_stash_and_the_hooks_verdict(lab, folder):
    lab.create(MANIFEST)
    write(lab.repo, {"page.txt": "mine", f"{folder}/pre-commit": STASHING, f"{folder}/helper": ""})
    lab.git("stash", "push", "-m", "mine")
    if folder != ".git/hooks":
        lab.git("config", "core.hooksPath", folder)
    lab.serve()
    paths = [lab.task(name) for name in "abcd"]
    at_once(lambda path: lab.commit(path, {"page.txt": path.name}), paths)
    assert lab.git("stash", "list", "--format=%s") == "On main: mine"

    write(paths[0], {"ugly": "", "page.txt": "again"})
    assert lab.run("git", "commit", "-qam", "Spoil it", cwd=paths[0]).returncode == 1
    assert lab.land(paths[1])["state"] == "landed"
    lab.call("finish", paths[1])
    eventually(lambda: len([*paths[1].parent.glob("hooks-of-*")]) == 3)
