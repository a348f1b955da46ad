"""python -m bench.race WORKLOAD [--seeds 1 2 3]: the same branches through both tools.

Needs mergetrain on PATH. Waits are measured by a hook on the remote. In a burst, every branch is
submitted before the clock starts; with steady arrivals each branch's clock starts at its submit.
"""

import argparse
import random
import statistics
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

from bench.scenes import create, launch, scratch, show, source_tree, timed
from support.lab import GATE_SCRIPT, eventually


class Workload(NamedTuple):
    branches: int
    bad: int
    gate_seconds: float
    mean_gap: float = 0


WORKLOADS = {
    "clean": Workload(64, 0, 0),
    "night": Workload(16, 2, 1),
    "steady": Workload(30, 3, 1, mean_gap=1),
}
PEER_FILES = {
    ".mergetrain.yaml": "version: 2\nproject:\n  name: bench\n"
    "gates:\n- name: t\n  run: sh gate.sh\n",
    ".gitignore": ".mergetrain/\n",
}


class Ours:
    name = "coordinatord"

    def __init__(self, lab):
        self.lab = lab.serve()
        lab.call("pause")

    def branch(self, name):
        return self.lab.task(name)

    def submit(self, name, path):
        launch(self.lab, "agents-shim", "submit", cwd=path)

    @contextmanager
    def landing(self):
        launch(self.lab, "coordinatord", "resume")
        yield


class Peer:
    name = "mergetrain"

    def __init__(self, lab):
        self.lab = lab

    def branch(self, name):
        self.lab.git("worktree", "add", "--no-track", "-b", name, f"../{name}", "origin/main")
        return self.lab.root / name

    def submit(self, name, path):
        launch(
            self.lab, "mergetrain", "enqueue", "--auto", "--task", name, "--branch", name, cwd=path
        )

    @contextmanager
    def landing(self):
        # Its shortest interval between looks at the queue.
        command, lab = ["mergetrain", "daemon", "--interval", "1"], self.lab
        with subprocess.Popen(
            command, cwd=lab.repo, env=lab.env, stdout=subprocess.DEVNULL
        ) as daemon:
            try:
                yield
            finally:
                daemon.terminate()


def arrivals(lab):
    """Return when each file first appeared on the remote's main."""
    log = lab.switches / "arrivals"
    rows = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    return {name: float(moment) for moment, *names in reversed(rows) for name in names}


def race(contender, workload, seed):
    chance = random.Random(seed)
    names = [f"good{n}" for n in range(workload.branches)]
    for n in chance.sample(range(workload.branches), workload.bad):
        names[n] = f"bad{n}"
    good = {name for name in names if name.startswith("good")}
    gate = {"gate.sh": f"sleep {workload.gate_seconds}\n{GATE_SCRIPT}"}
    with scratch() as lab:
        create(lab, source_tree(2500, 4000) | gate | PEER_FILES)
        note = 'echo $(date +%s.%N) $(git ls-tree --name-only main) >> "$SWITCHES/arrivals"'
        lab.hook("post-receive", f"grep -q refs/heads/main && {note}; true")
        queue = contender(lab)
        paths = {name: queue.branch(name) for name in names}
        for name, path in paths.items():
            lab.commit(path, {name: name})
        began, submits = {}, []

        def submit_all():
            due = time.time()
            for name, path in paths.items():
                due += workload.mean_gap * chance.expovariate(1)
                time.sleep(max(0, due - time.time()))
                began[name] = time.time()
                submits.append(timed(lambda n=name, p=path: queue.submit(n, p)))

        if not workload.mean_gap:
            submit_all()
            began = dict.fromkeys(names, time.time())
        with queue.landing():
            if workload.mean_gap:
                submit_all()
            eventually(lambda: good <= arrivals(lab).keys(), 600)
        landed = arrivals(lab)
        assert not [name for name in landed if name.startswith("bad")]
    waits = [landed[name] - began[name] for name in good]
    return statistics.mean(submits), statistics.mean(waits), max(waits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    results = {Peer: [], Ours: []}
    for seed in options.seeds:
        for contender, rows in results.items():
            rows.append(race(contender, WORKLOADS[options.workload], seed))
    theirs, ours = ([*map(statistics.mean, zip(*rows, strict=True))] for rows in results.values())
    for measure, a, b in zip(
        ("submit ms", "mean wait s", "longest wait s"), theirs, ours, strict=True
    ):
        show(measure, {Peer.name: a, Ours.name: b, "times better": a / b})


if __name__ == "__main__":
    main()
