"""Makes the daemon kill itself after as many lasting steps as the file `fuse` says."""

import os
import signal
from pathlib import Path

from coordinatord.git.commands import Git
from coordinatord.store.database import Store

LASTING = {"branch", "checkout", "commit", "commit-tree", "fast-import", "merge", "push", "reset"}
LASTING |= {"symbolic-ref", "update-ref", "worktree", "fetch", "pack-objects"}
fuse = Path(os.environ["SWITCHES"], "fuse")
real_run, real_execute, real_rename = Git.run, Store._execute, Path.rename


def step(name):
    if not fuse.exists():
        return
    if left := int(fuse.read_text()) - 1:
        fuse.write_text(str(left))
        return
    fuse.write_text(name)
    os.rename(fuse, fuse.with_name("blown"))
    os.kill(os.getpid(), signal.SIGKILL)


async def run(self, *args, **options):
    result = await real_run(self, *args, **options)
    for name in LASTING.intersection(args):
        step(name)
    return result


def execute(self, statement, values=()):
    rows = real_execute(self, statement, values)
    if statement == "COMMIT":
        step("transaction")
    return rows


def rename(self, target):
    moved = real_rename(self, target)
    step("rename")
    return moved


Git.run, Store._execute, Path.rename = run, execute, rename
