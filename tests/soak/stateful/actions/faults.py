"""What goes wrong on the machine, and the step that puts everything right."""

import time
from concurrent.futures import ThreadPoolExecutor

from soak.stateful.actions import action
from soak.stateful.actions.agent_commands import outcome
from soak.stateful.actions.operator import repair_target, resume
from soak.stateful.record import Fault
from soak.stateful.world import PATIENCE, is_alive


@action(3, ("0", "0.05", "0.1", "0.2", "0.4", "0.8"))
def crash(world, delay):
    """Kill the daemon in the middle of the next steps, and start it again."""

    def kill_and_restart():
        time.sleep(float(delay))
        world.daemon.kill()
        world.wait_until(lambda: not is_alive(world.daemon))
        world.start_daemon()

    world.await_restart()
    world.crash = ThreadPoolExecutor(1).submit(kill_and_restart)


@action(4, ("flake", "flake", "flake", "stall", "litter", "litter", "server", "slow"))
def upset(world, fault):
    """Make the next gate run fail, hang, or leave files or a process; or make all runs slow."""
    if fault in ("flake", "stall") and not (world.faults / fault).exists():
        world.mishaps += 1
    (world.faults / fault).touch()


@action(1)
def outage(world):
    """Make every gate run fail, until `settle`."""
    world.mishaps += "outage" not in world.obstacles
    world.obstacles.add("outage")
    (world.faults / "outage").touch()


@action(1)
def lock_remote(world):
    """Make the remote refuse every push, until `settle`."""
    world.obstacles.add("locked")
    hook = world.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'Down for maintenance'; exit 1\n")
    hook.chmod(0o755)


@action(1)
def unplug(world):
    """Make the remote unreachable, until `settle`."""
    world.obstacles.add("unplugged")
    world.network.unlink(missing_ok=True)


def _is_idle_or_explained(world):
    status = world.ask("coordinatord", "status")
    is_idle = all(each["state"] != "queued" for each in status["submissions"])
    return is_idle or (status["queue"]["state"] != "running" and status)


@action(2)
def settle(world):
    """End every fault. The queue must have named its cause, and must then empty by itself."""
    world.await_restart()
    if world.obstacles and not world.wait_until(lambda: _is_idle_or_explained(world), pause=0.5):
        raise Fault("silent block", f"the queue stands still for {world.obstacles}, unannounced")
    resume(world)
    (world.faults / "outage").unlink(missing_ok=True)
    (world.remote / "hooks/pre-receive").unlink(missing_ok=True)
    if "unplugged" in world.obstacles:
        world.network.symlink_to(world.remote)
    world.obstacles.clear()

    def is_empty():
        repair_target(world)
        for task in world.tasks.values():
            if outcome(world, task, 2).get("state") == "queued":
                return False
        submissions = world.ask("coordinatord", "status")["submissions"]
        return all(each["state"] != "queued" for each in submissions)

    if not world.wait_until(is_empty, pause=0.5):
        queue = world.ask("coordinatord", "status")["queue"]
        raise Fault("stuck", f"after {PATIENCE} s without a fault, the queue is {queue}")
