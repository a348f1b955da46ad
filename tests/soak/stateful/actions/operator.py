"""What the operator does, in their checkout and with `coordinatord`."""

from soak.stateful import project
from soak.stateful.actions import TASKS, action
from soak.stateful.actions.agent_commands import outcome, submit, wait
from soak.stateful.world import write

_CHANGES = [f"{name}={value}" for name, values in project.SETTINGS.items() for value in values]


@action(4, _CHANGES)
def set_(world, change):
    """Before the daemon has started, this chooses the settings that the project begins with."""
    name, value = change.split("=")
    if not world.daemon:
        world.settings[name] = value
    elif world.sh("git switch -q main"):
        world.settings[name] = value
        write(world.repo, {"coordinator.toml": project.as_toml(world.settings)})
        world.ask("agents-shim", "status")


@action(3, ("main", "old", "old", *TASKS))
def switch(world, where):
    """Check out a branch, or look at a task's work."""
    if task := world.tasks.get(where):
        world.sh(f"git switch -q --detach {world.git('rev-parse', 'HEAD', cwd=task.path)}")
    elif where not in TASKS:
        world.sh(f"git switch -q {where}")


@action(2, ("NEWS", "src/main.txt", "ideas"))
def draft(world, name):
    world.record.drafts.add(mark := world.new_mark())
    with (world.repo / name).open("a") as file:
        file.write(f"{mark}\n")


@action(2)
def commit_privately(world):
    if world.sh("git switch -q main"):
        mark = world.new_mark()
        write(world.repo, {(name := f"private{mark[1:]}"): f"{mark}\n"})
        world.sh(f"git add {name}; git commit -qm 'Private {mark[1:]}' {name}")
        world.record.precious.add(mark)


def _push_by_hand(world, folder):
    if (commit := world.git("rev-parse", "HEAD", cwd=folder)) not in world.tips():
        world.record.pushed_by_hand.add(commit)
        world.sh("git push -q origin HEAD:main", folder)


@action(2)
def push(world):
    """Publish the operator's own commits and settings."""
    if world.sh("git switch -q main"):
        world.sh("git commit -qm 'Change the settings' coordinator.toml")
        if world.sh("git pull -q --rebase"):
            _push_by_hand(world, world.repo)
        else:
            world.sh("git rebase --abort")


def _clone_elsewhere(world):
    clone = f"rm -rf {world.elsewhere}; git clone -q {world.remote} {world.elsewhere}"
    return world.sh(clone, world.root)


@action(3, ("add", "add", "news", "broken"))
def push_elsewhere(world, kind):
    """Push from another machine, past the queue."""
    _clone_elsewhere(world)
    mark = world.new_mark()
    name = "NEWS" if kind == "news" else f"src/o{mark[1:]}.txt"
    with (world.elsewhere / name).open("a") as file:
        file.write(f"{'BROKEN' if kind == 'broken' else '-'}\n{mark}\n")
    world.sh(f"git add -f {name}; git commit -qm 'Outside {mark[1:]}'", world.elsewhere)
    _push_by_hand(world, world.elsewhere)
    if kind == "broken":
        world.obstacles.add("red")


def repair_target(world):
    """Make the target pass every gate, whether it is set or not. Say if that took a push."""
    bad = ("-E", "^(BROKEN|TYPO|UNSAFE)", "main", "--", "src", "docs")
    if not world.git("grep", "-l", *bad, cwd=world.remote):
        return False
    _clone_elsewhere(world)
    repair = "perl -pi -e 's/^(BROKEN|TYPO|UNSAFE)/-/' $(git ls-files src docs)"
    world.sh(f"{repair}; git commit -qam Repair", world.elsewhere)
    _push_by_hand(world, world.elsewhere)
    return True


@action(3, TASKS)
def approve(world, name):
    if not (task := world.tasks.get(name)):
        return
    held = outcome(world, task, 0.3)
    if held.get("state") != "held":
        return
    commit = held["submitted_commit"]
    for rule in project.RULES:
        is_weakened = world.git("show", f"{commit}:{rule}") in ("gate = []", "true")
        # A rebase that goes wrong can change a rule too.
        if is_weakened or rule in held["message"]:
            return
    world.record.approvals.append(held)
    answer = world.ask(
        "coordinatord", "approve", name, may_refuse=["not_held", "replaced", "follows"]
    )
    if answer.get("error", {}).get("code") == "replaced":
        world.ask(
            "coordinatord", "approve", f"{name}@{commit[:10]}", may_refuse=["not_held", "follows"]
        )
    wait(world, name)


@action(2, TASKS)
def cancel(world, name):
    if (task := world.tasks.get(name)) and task.told:
        world.ask("coordinatord", "cancel", name, may_refuse=["being_pushed", "not_queued"])
        outcome(world, task, 0.01)


@action(2, TASKS)
def bump(world, name):
    if name in world.tasks:
        world.ask("coordinatord", "bump", name)


@action(2, TASKS)
def revert(world, name):
    if name in world.tasks and world.tasks[name].told:
        refusals = ("not_landed", "already_reverted", "conflict", "nothing_to_land")
        world.ask("coordinatord", "revert", name, may_refuse=refusals)
        world.record.reverted.add(name)


@action(2)
def pause(world):
    world.ask("coordinatord", "pause")
    world.obstacles.add("paused")


@action(3)
def resume(world):
    if "paused" in world.obstacles:
        world.ask("coordinatord", "resume")
        world.obstacles.remove("paused")


@action(3)
def burst(world):
    """Have every task submit before any is gated, so that they form one batch."""
    pause(world)
    for name in world.tasks:
        submit(world, name)
    resume(world)
    for name in world.tasks:
        wait(world, name)


@action(2, ("git", "coordinatord"))
def gc(world, program):
    if program == "git":
        world.sh("git gc -q")
        return
    world.ask("coordinatord", "gc")
    live = {each["task"] for each in world.ask("coordinatord", "status")["tasks"]}
    for name in world.tasks.keys() - live:
        del world.tasks[name]
