"""The part of `bench.commands` that times the commands which change what a second call would do."""

from functools import partial

from bench.scenes import await_quiet, launch, show, timed
from support import judges, writers

# The reviewer, the advisor and the writer are scripts that answer at once.
REVIEWER = f"""\
if grep -q b/disputed; then
{judges.printing(judges.failing(judges.finding(file="disputed")))}else
{judges.printing(judges.PASS)}fi
"""


def time_operator(lab, *commands):
    for words in commands:
        action = partial(launch, lab, "coordinatord", *words.split())
        show(f"coordinatord {words}", {"cli": timed(action)})


def time_a_tasks_life(lab, tool):
    """Take one task through each interface. Each has a whole worktree, from the pool."""
    tables = judges.judge(lab, "r", REVIEWER), judges.judge(lab, "a", "echo Yes"), writers.AGENT
    lab.configure(judges.config(*tables, reviewers=["r"], advisors=["a"], writer="w"))
    ways = {
        "cli": lambda path, op, words, _: launch(lab, "agents-shim", op, *words, cwd=path),
        "mcp": lambda path, op, _, args: tool(op, worktree=str(path), **args),
        "socket": lambda path, op, _, args: lab.call(op, path, **args),
    }
    times = {}

    def measure(way, path, op, *words, **args):
        await_quiet(lab)
        times.setdefault(op, {})[way] = timed(partial(ways[way], path, op, words, args))

    for way in ways:
        measure(way, lab.repo, "start", way, name=way)
        path = lab.task(way, {"disputed": way})
        measure(way, path, "ask", "Is it right?", question="Is it right?")
        measure(way, path, "check")
        assert lab.land(path)["reason"] == "review_failed"
        measure(way, path, "dispute", "1", "It is right.", finding=1, reason="It is right.")
        if way == "cli":
            time_operator(lab, "pause", "approve cli", "cancel cli", "resume")
        measure(way, path, "finish", "--force", force=True)
    for op, figures in times.items():
        show(f"agents-shim {op}, once", figures)


def time_operators_one_off_commands(lab):
    writers.prepare(lab, {"planned": writers.PLAIN})
    await_quiet(lab)
    time_operator(lab, "run ../plan.toml --dry-run", "run ../plan.toml", "repair")
    await_quiet(lab)
    time_operator(lab, "doctor", "revert timed")
    await_quiet(lab)
    time_operator(lab, "connect claude", "disconnect claude", "gc", "stop")
    (lab.repo / "coordinator.toml").unlink()
    time_operator(lab, "init --no-rehearse --gate true")
