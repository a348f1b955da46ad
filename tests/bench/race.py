"""python -m bench.race WORKLOAD [--seeds 1 2 3] [--peers ...]: the same branches through each tool.

Needs the peers on PATH. Waits are measured by a hook on the remote. In a burst, every branch is
submitted before the clock starts; with steady arrivals each branch's clock starts at its submit.
"""

import argparse
import random
import time
from statistics import mean
from typing import NamedTuple

from bench.contenders import Coordinatord, MergeQueue, Mergetrain
from bench.scenes import create, launch, scratch, show, source_tree, timed
from support.lab import CONFIG, eventually


class Workload(NamedTuple):
    branches: int
    bad: int
    gate_seconds: float
    gate: str = "sh gate.sh"
    mean_gap: float = 0


WORKLOADS = {
    "clean": Workload(64, 0, 0),
    "green": Workload(16, 0, 5),
    "lone": Workload(1, 1, 8, "pytest -q"),
    "suite": Workload(16, 2, 8, "pytest -q"),
    "night": Workload(16, 2, 1),
    "blind": Workload(16, 2, 1, "sh gate.sh > /dev/null"),
    "steady": Workload(30, 3, 1, mean_gap=1),
}
PEERS = {peer.name: peer for peer in (Mergetrain, MergeQueue)}
GATE = (
    'sleep {}\nfor name in bad*; do test ! -e "$name" || ! echo "$name is broken" || exit; done\n'
)
# A test finds its branch's file by a computed name, so that a failure names no changed file.
TEST = """\
import pathlib, time
def test_part():
    time.sleep({seconds})
    is_broken = pathlib.Path("dab"[::-1] + str({part})).exists()
    assert not is_broken
"""
TESTS = 64


def project(workload, chance):
    files = source_tree(2500, 4000) | {"gate.sh": GATE.format(workload.gate_seconds)}
    files |= {".gitignore": ".mergetrain/\n__pycache__/\n.pytest_cache/\n"}
    files |= {"pytest.ini": "[pytest]\ntestpaths = tests\n"}
    for place, part in enumerate(chance.sample(range(TESTS), TESTS)):
        seconds = workload.gate_seconds / TESTS
        files[f"tests/test_{place:02}.py"] = TEST.format(seconds=seconds, part=part)
    return files


def arrivals(lab):
    """Return when each file first appeared on the remote's main."""
    log = lab.switches / "arrivals"
    rows = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    return {name: float(moment) for moment, *names in reversed(rows) for name in names}


def race(contender, workload, seed):
    chance = random.Random(seed)
    bad = chance.sample(range(workload.branches), workload.bad)
    names = [f"bad{n}" if n in bad else f"good{n}" for n in range(workload.branches)]
    good = {name for name in names if name.startswith("good")}
    with scratch() as lab:
        create(lab, project(workload, chance), CONFIG.replace("sh gate.sh", workload.gate))
        figures = {"gate s": timed(lambda: launch(lab, "sh", "-c", workload.gate)) / 1000}
        queue = contender(lab, workload.gate)
        note = 'echo $(date +%s.%N) $(git ls-tree --name-only main) >> "$SWITCHES/arrivals"'
        lab.hook("post-receive", f"grep -q refs/heads/main && {note}; true")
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

        if workload.mean_gap:
            with queue.running():
                submit_all()
                eventually(lambda: good <= arrivals(lab).keys(), 600)
        else:
            submit_all()
            began = dict.fromkeys(names, time.time())
            figures["all answered s"] = timed(lambda: queue.answer_all(paths.values())) / 1000
        landed = arrivals(lab)
    assert landed.keys() & set(names) == good
    if waits := [landed[name] - began[name] for name in good]:
        figures |= {"mean wait s": mean(waits), "longest wait s": max(waits)}
    return figures | {"submit ms": mean(submits)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--peers", choices=PEERS, nargs="*", default=list(PEERS))
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    contenders = [*(PEERS[name] for name in options.peers), Coordinatord]
    results = {each: [] for each in contenders if hasattr(each, "running") or not workload.mean_gap}
    for seed in options.seeds:
        for contender, rows in results.items():
            rows.append(race(contender, workload, seed))
    for contender, rows in results.items():
        show(contender.name, {key: mean(row[key] for row in rows) for key in rows[0]})


if __name__ == "__main__":
    main()
