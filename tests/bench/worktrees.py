"""python -m bench.worktrees: `agents-shim start` against `git worktree add`."""

import itertools
import statistics
import time

from bench.scenes import create, launch, scratch, show, source_tree, timed
from support.lab import CONFIG, at_once, eventually

names = (f"w{n}" for n in itertools.count())


def by_git(lab, name):
    """Git can fail on a worktree that another git has half registered. A user would try again."""
    command = ("git", "worktree", "add", "--no-track", "-B", name, lab.root / name, "origin/main")
    eventually(lambda: lab.run(*command).returncode == 0)


def by_shim(lab, name):
    launch(lab, "agents-shim", "start", name)


def compare(title, lab, rounds, at_a_time, spares):
    times = {by_git: [], by_shim: []}
    for _, way in itertools.product(range(rounds), times):
        eventually(lambda: lab.call("status")["worktrees"]["spare"] == spares, 300)
        lab.run("sync")
        time.sleep(1.5)
        batch = list(itertools.islice(names, at_a_time))
        times[way].append(timed(lambda w=way, b=batch: at_once(lambda name: w(lab, name), b)))
    git, shim = map(statistics.median, times.values())
    show(title, {"git ms": git, "start ms": shim, "times faster": git / shim})


def main():
    with scratch() as lab:
        create(lab, source_tree(2500, 14_400)).serve()
        compare("2,500 files of 36 MB, warm pool", lab, 5, 1, 2)
        compare("the same, nine at once, two spares", lab, 5, 9, 2)
        lab.configure(CONFIG + "[worktree]\npool = 0\n")
        compare("the same, nine at once, no spare", lab, 5, 9, 0)
    with scratch() as lab:
        create(lab, source_tree(50_000, 600)).serve()
        compare("50,000 files, warm pool", lab, 3, 1, 2)


if __name__ == "__main__":
    main()
