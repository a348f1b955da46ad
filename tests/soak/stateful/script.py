"""A script is a list of steps, such as `commit a rename 2`. A seed makes one; `play` runs it."""

import random
import tempfile
from contextlib import ExitStack
from importlib import import_module

from soak.stateful import project
from soak.stateful.actions import ACTIONS, TASKS
from soak.stateful.judge import judge
from soak.stateful.record import Fault
from soak.stateful.world import World

for module in ("agent_git", "agent_commands", "operator", "faults"):
    import_module(f"soak.stateful.actions.{module}")

LENGTH = 40
_IN_EVERY_SCRIPT = ("commit", "respond", "resume")
_CHANGES_A_BRANCH = ("commit", "amend", "rebase", "pull", "reset", "merge", "pick", "sync")


def generate(seed, length=LENGTH, without=()):
    """Return the steps of a seed, less those that hold one of the words in `without`.

    Each seed uses only some of the actions and words, so that those meet each other more often.
    """
    chance = random.Random(seed)
    weights = [
        each.weight * (1 if name in _IN_EVERY_SCRIPT else chance.choice((0, 0, 0, 1, 1, 5)))
        for name, each in ACTIONS.items()
    ]
    words = sorted({word for each in ACTIONS.values() for some in each.choices for word in some})
    unused = set(chance.sample(words, int(len(words) * chance.uniform(0.3, 0.7)))) - {*TASKS[:2]}
    eagerness = chance.choice((0.25, 0.5))

    def draw(choices):
        return chance.choice([word for word in choices if word not in unused] or choices)

    steps = [
        ["set", f"{name}={chance.choice(values[1:])}"]
        for name, values in project.SETTINGS.items()
        if chance.random() < 0.35
    ]
    for name in chance.choices(list(ACTIONS), weights, k=length):
        steps.append([name, *map(draw, ACTIONS[name].choices)])
        if name in _CHANGES_A_BRANCH and chance.random() < eagerness:
            steps.append([chance.choice(("submit", "land", "land")), steps[-1][1]])
    return [" ".join(step) for step in steps if set(step).isdisjoint(without)]


def play(script, programs, trace=lambda line: None, keep_in=None):
    """Run a script with the commands in the folder `programs`, and return the faults found."""
    with ExitStack() as stack:
        root = keep_in or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="stateful-", ignore_cleanup_errors=True)
        )
        world = World(root, programs, trace)
        try:
            try:
                for step in [*script, "settle"]:
                    _take(world, step)
                world.note_moment()
                log = world.ask("coordinatord", "log")["entries"]
            finally:
                world.stop_daemon()
        except Fault as fault:
            return [fault]
        return judge(world, log)


def _take(world, step):
    name, *arguments = step.split()
    if not world.daemon and name != "set":
        world.begin()
    if world.daemon:
        world.note_moment()
    world.trace(step)
    ACTIONS[name].perform(world, *arguments)
