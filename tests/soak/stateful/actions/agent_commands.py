"""What agents do with `agents-shim`."""

import time
from copy import deepcopy

from soak.stateful.actions import TASKS, action
from soak.stateful.actions.agent_git import commit, resolve_conflicts
from soak.stateful.record import Fault, Intent

# The judge checks these refusals as it checks rejections.
_SUBMIT_REFUSALS = ("dirty", "nothing_to_land", "rewritten_history", "reverted")


def _submit(world, task, *options):
    began = time.time()
    answer = world.shim(task, "submit", *options, may_refuse=_SUBMIT_REFUSALS)
    is_refused = "error" in answer
    if is_refused and answer["error"]["code"] == "dirty" and _is_dirty(world, task):
        return
    head = world.git("rev-parse", "HEAD", cwd=task.path)
    # The agent may drop this commit later, and the judge still has to read it.
    world.sh(f"git pack-objects -q --revs {world.root}/kept <<END\n{head}\nEND", task.path)
    world.record.intents.append(Intent(began, head, deepcopy(task), answer))
    if not is_refused:
        task.told = answer


def _is_dirty(world, task):
    return bool(world.git("status", "--porcelain", cwd=task.path))


def outcome(world, task, seconds):
    if task.told.get("state") in ("queued", "held"):
        task.told = world.shim(task, "wait", "--timeout", seconds)
        world.record.outcomes.append(task.told)
    return task.told


@action(2, TASKS)
def submit(world, name):
    if task := world.tasks.get(name):
        _submit(world, task)


@action(1.5, TASKS)
def submit_titled(world, name):
    if task := world.tasks.get(name):
        _submit(world, task, "-m", f"Land piece {world.new_mark()[1:]}")


@action(2, TASKS)
def wait(world, name):
    if task := world.tasks.get(name):
        outcome(world, task, 0.2 if world.obstacles else 5)


@action(2, TASKS)
def land(world, name):
    submit(world, name)
    wait(world, name)


@action(1.5, TASKS, TASKS)
def start_from(world, name, other):
    if other in world.tasks and other != name:
        finish(world, name, "force")
        world.task(name, "--from", other, may_refuse=["nothing_to_build_on"])


@action(5, TASKS)
def sync(world, name):
    if task := world.tasks.get(name):
        answer = world.shim(task, "sync", may_refuse=["dirty"])
        if answer.get("files"):
            resolve_conflicts(world, task)
            world.sh("git commit -q --no-edit", task.path)


@action(2, TASKS)
def check(world, name):
    if task := world.tasks.get(name):
        world.shim(task, "check", "--timeout", 3, may_refuse=_SUBMIT_REFUSALS)


@action(1, TASKS)
def evidence(world, name):
    text = f"Verdict {world.new_mark()[1:]}: every gate passed."
    answer = world.shim(world.task(name), "evidence", text, "--source", "test.sh:1")
    world.record.evidence[answer["seq"]] = text


@action(0.7, TASKS)
def approve_itself(world, name):
    if task := world.tasks.get(name):
        answer = world.ask(
            "coordinatord", "approve", name, cwd=task.path, may_refuse=["operator_only"]
        )
        if "error" not in answer:
            raise Fault("an agent approved", name)


@action(3, TASKS, ("gently", "force"))
def finish(world, name, how="gently"):
    if name in world.tasks:
        options = ["--force"] if how == "force" else []
        refusals = ("unlanded_work", "being_pushed")
        answer = world.ask("agents-shim", "finish", name, *options, may_refuse=refusals)
        if "error" not in answer:
            del world.tasks[name]


@action(2, TASKS)
def respond(world, name):
    """Do what a rejection asks for and submit again. If that is not enough, give the task up."""
    if not (task := world.tasks.get(name)):
        return
    if outcome(world, task, 0.01).get("reason") in ("conflict", "gate_failed"):
        sync(world, name)
        commit(world, name, "fix")
        land(world, name)
    if task.told.get("state") in ("rejected", "held"):
        finish(world, name, "force")
