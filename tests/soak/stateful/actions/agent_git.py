"""What agents do with git in their worktrees."""

import re
from contextlib import contextmanager

from soak.stateful.actions import PICKS, TASKS, action
from soak.stateful.actions.edits import KINDS, Edit
from soak.stateful.record import marks_in, marks_under
from soak.stateful.world import write

_MARKER = re.compile(r"^(<{7}|={7}|>{7}).*\n", re.MULTILINE)
_COMMIT_ALL = "git add -A; git commit -q"


@contextmanager
def on_purpose(world, task):
    """Record that the agent meant whatever this adds to its files, or takes out of them."""
    before = marks_under(task.path)
    yield
    after = marks_under(task.path)
    task.own |= after - before
    task.removed = (task.removed | before) - after
    task.dropped |= before - after
    world.record.precious = (world.record.precious | (after - before)) - (before - after)


def resolve_conflicts(world, task, is_careless=False):
    """Keep both sides of each conflict, with the markers if careless. Say if there were any."""
    names = world.git("diff", "--name-only", "--diff-filter=U", cwd=task.path).split()
    for path in (task.path / name for name in names):
        if path.name == "counter.json":
            world.sh("git checkout --theirs counter.json", task.path)
        elif path.is_file():
            task.own |= marks_in(text := path.read_text())
            world.record.copied |= marks_in(text)
            path.write_text(text if is_careless else _MARKER.sub("", text))
    # Where a file cannot be merged by lines, the agent has just chosen one side.
    for name in names:
        sides = marks_in(world.git("show", f":2:{name}", f":3:{name}", cwd=task.path))
        task.dropped |= sides
        world.record.precious -= sides - marks_under(task.path)
    return bool(names) and world.sh("git add -A", task.path)


def combine(world, task, command, other, is_careless=False):
    """Run a merge, rebase or cherry-pick to its end."""
    is_done = world.sh(f"git {command} {other}", task.path)
    while not is_done and resolve_conflicts(world, task, is_careless):
        is_done = world.sh(f"git {command} --continue", task.path)
    if not is_done:
        world.sh(f"git {command} --abort", task.path)


def _edit(world, task, kind, pick, then):
    mark = world.new_mark()
    with on_purpose(world, task):
        getattr(Edit(world, task, int(pick), mark), kind)()
    world.sh(then.format(message=f"'{kind} {mark[1:]}'"), task.path)


@action(30, TASKS, KINDS, PICKS)
def commit(world, name, kind, pick="0"):
    _edit(world, world.task(name), kind, pick, _COMMIT_ALL + " -m {message}")


def _has_own_head(world, task):
    """Say whether the last commit is not on the target, so that the agent may rewrite it."""
    head = world.git("rev-parse", "HEAD", cwd=task.path)
    return head not in world.git("rev-list", "main", cwd=world.remote)


@action(5, TASKS, KINDS, PICKS)
def amend(world, name, kind, pick="0"):
    if _has_own_head(world, task := world.task(name)):
        _edit(world, task, kind, pick, _COMMIT_ALL + " --amend --no-edit")


@action(4, TASKS, ("origin/main", "origin/main", "main"), ("carefully",) * 4 + ("carelessly",))
def rebase(world, name, onto="origin/main", how="carefully"):
    world.sh("git fetch -q", (task := world.task(name)).path)
    combine(world, task, "rebase", onto, how == "carelessly")
    _note_repeated_landings(world, task)


def _note_repeated_landings(world, task):
    """Git does not know a squashed commit, so it may add again what has landed and gone since."""
    ever_landed = marks_in(world.git("log", "-p", "--text", "main", cwd=world.remote))
    gone = ever_landed - world.marks_at("main", world.remote)
    world.record.copied |= gone & world.marks_at("HEAD", task.path)


@action(2, TASKS)
def pull(world, name):
    world.sh("git fetch -q", (task := world.task(name)).path)
    combine(world, task, "merge", "origin/main")


@action(4, TASKS, ("back", "afresh", "squash", "stale"))
def reset(world, name, how):
    task = world.task(name)
    world.sh("git fetch -q", task.path)
    again = f"; git commit -qm 'Squash {world.new_mark()[1:]}'"
    if how in ("squash", "stale"):
        # `stale` is the accident that takes out whatever has landed since the task began.
        base = "origin/main" if how == "stale" else "$(git merge-base HEAD origin/main)"
        world.sh(f"git reset -q --soft {base}{again}", task.path)
    elif how == "afresh" or _has_own_head(world, task):
        before = marks_under(task.path)
        world.sh(f"git reset -q --hard {'HEAD~' if how == 'back' else 'origin/main'}", task.path)
        lost = before - marks_under(task.path)
        task.dropped |= lost
        task.removed.clear()
        world.record.precious -= lost


@action(6, TASKS, TASKS)
def merge(world, name, other):
    if source := world.tasks.get(other):
        task = world.task(name)
        combine(world, task, "merge", world.git("rev-parse", "HEAD", cwd=source.path))


@action(3, TASKS, TASKS)
def pick(world, name, other):
    if source := world.tasks.get(other):
        task = world.task(name)
        picked = world.git("rev-parse", "HEAD", cwd=source.path)
        world.record.copied |= world.marks_at(picked) ^ world.marks_at(f"{picked}~")
        with on_purpose(world, task):
            combine(world, task, "cherry-pick", picked)


@action(1.5, TASKS)
def shallow(world, name):
    world.sh("git fetch -q --depth=1 origin main:refs/remotes/origin/main", world.task(name).path)


@action(0.7, TASKS)
def identity(world, name):
    world.sh("git config user.name Stranger", world.task(name).path)


@action(3, TASKS, ("untracked", "ignored", "aside", "nested"))
def leave(world, name, where):
    """Leave work in the worktree that is on no branch."""
    task, mark = world.task(name), world.new_mark()
    folder = {"ignored": "data", "nested": f"app{mark[1:]}"}.get(where, "docs")
    with on_purpose(world, task):
        write(task.path, {f"{folder}/left{mark[1:]}.txt": f"{mark}\n"})
    if where == "nested":
        world.sh(f"git init -q; {_COMMIT_ALL} -m Scaffold", task.path / folder)
    elif where == "aside":
        keep = "git update-ref --create-reflog refs/worktree/stash $(git stash create)"
        world.sh(f"git add -A; {keep}; git reset -q --hard", task.path)
