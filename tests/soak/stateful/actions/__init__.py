"""The steps that a script can hold. Each one does nothing where it makes no sense."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

TASKS = ("a", "b", "c", "d")
# A step picks a file or a line by one of these, modulo the number that there are.
PICKS = tuple("012345")


class Action(NamedTuple):
    perform: Callable
    weight: float
    choices: tuple[Sequence[str], ...]
    """For each argument, the words that it can be."""


ACTIONS = {}


def action(weight, *choices):
    """Make a function a step, under its own name. A seed draws steps in proportion to `weight`."""

    def register(function):
        ACTIONS[function.__name__.strip("_")] = Action(function, weight, choices)
        return function

    return register
