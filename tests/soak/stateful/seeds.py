"""Turns a seed into a script.

Each seed uses only some of the actions and words, so that those meet each other more often.
"""

import random

from soak.stateful import project
from soak.stateful.actions import TASKS
from soak.stateful.script import ACTIONS

LENGTH = 40
_IN_EVERY_SCRIPT = ("commit", "resume", "settle")
_CHANGES_A_BRANCH = ("commit", "amend", "rebase", "pull", "reset", "merge", "pick", "sync")
# Without these, few changes would be submitted, and a task that was refused once would stay so.
_FOLLOW_UPS = (["submit"], ["land"], ["land", "respond"], ["land", "approve", "respond"])


def generate(seed, length=LENGTH, without=()):
    """Return the steps of a seed, less those that hold one of the words in `without`."""
    chance = random.Random(seed)
    weights = [
        each.weight * (1 if name in _IN_EVERY_SCRIPT else chance.choice((0, 0, 1, 1, 3)))
        for name, each in ACTIONS.items()
    ]
    words = sorted({word for each in ACTIONS.values() for some in each.choices for word in some})
    unused = set(chance.sample(words, int(len(words) * chance.uniform(0.3, 0.7)))) - {*TASKS[:2]}
    eagerness = chance.choice((0.3, 0.5))
    steps = [
        ["set", f"{name}={chance.choice(values[1:])}"]
        for name, values in project.SETTINGS.items()
        if chance.random() < 0.35
    ]
    for name in chance.choices(list(ACTIONS), weights, k=length):
        step = [name]
        for choices in ACTIONS[name].choices:
            used = [word for word in choices if word not in unused and word not in step]
            step.append(chance.choice(used or choices))
        steps.append(step)
        if name in _CHANGES_A_BRANCH and chance.random() < eagerness:
            steps += [[follow_up, step[1]] for follow_up in chance.choice(_FOLLOW_UPS)]
    return [" ".join(step) for step in steps if set(step).isdisjoint(without)]
