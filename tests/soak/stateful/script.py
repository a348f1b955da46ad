"""A script is a list of steps, such as `commit a rename 2`. This plays one, and judges it."""

import tempfile
from contextlib import ExitStack
from importlib import import_module

from soak.stateful.actions import ACTIONS
from soak.stateful.judge import judge
from soak.stateful.record import Fault
from soak.stateful.world import World

for module in ("agent_git", "agent_commands", "operator", "faults"):
    import_module(f"soak.stateful.actions.{module}")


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
