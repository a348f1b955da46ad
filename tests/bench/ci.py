"""The mean wait with CI as the gate, in gate runs. One branch in ten is bad, and CI names nothing.

python -m bench.ci real WORKERS [SEED]   on Gitea and Buildbot, which must be on PATH
python -m bench.ci simulated
"""

import itertools
import random
import sys
import time
from statistics import mean, median

from bench.scenes import scratch, show
from support.buildbot_farm import running_buildbot
from support.gitea_server import running_gitea
from support.lab import TARGET
from support.simulation import Night, Simulation

BRANCHES, ARRIVALS_PER_RUN, TEST_SECONDS = 100, 4, 16
CI_SCRIPT = f"sleep {TEST_SECONDS}\n! ls | grep -q ^bad\n"


def night(seed, rate=ARRIVALS_PER_RUN, count=BRANCHES, **more):
    chance = random.Random(seed)
    arrivals = list(itertools.accumulate(chance.expovariate(rate) for _ in range(count)))
    return Night(arrivals, set(chance.sample(range(1, count + 1), count // 10)), seed=seed, **more)


def simulated():
    # A hundred agents that each submit once an hour, to a suite of ten minutes.
    hundred_agents = 100 / 6
    rows = [(ARRIVALS_PER_RUN, BRANCHES, slots, "nothing") for slots in (1, 4)]
    rows += [(hundred_agents, 200, s, out) for out in ("nothing", "file") for s in (4, 16, 64)]
    for rate, count, slots, output in rows:
        nights = [night(seed, rate, count, slots=slots, output=output) for seed in range(900, 910)]
        done = [Simulation(each).run() for each in nights]
        figures = {
            "mean wait": mean(mean(each.waits(each.landed)) for each in done),
            "runs per branch": mean(each.runs.total() for each in done) / count,
        }
        show(f"{rate:.1f} arrivals a run, {slots} slots, the log names {output}", figures)


def real(workers, seed="900"):
    plan = night(int(seed))
    settings = (
        f'{TARGET}[[gate]]\nname = "ci"\nci = true\nslots = {workers}\n[worktree]\npool = 0\n'
    )
    with running_gitea() as gitea, scratch() as lab:
        gitea.adopt(lab.create({"ci.sh": CI_SCRIPT}, settings))
        with running_buildbot(lab, gitea, int(workers)):
            lab.serve()
            names = [f"{'bad' if n in plan.bad else 'good'}{n}" for n in range(1, BRANCHES + 1)]
            paths = [lab.task(name, {name: name}) for name in names]
            # A gate run lasts from the push to the verdict. The first also learns the checks.
            for name in ("learn", "first", "second", "third"):
                lab.landed(name, {name: name})
            runs = zip(lab.entries("submitted"), lab.entries("verdict"), strict=True)
            run_seconds = median([end["at"] - start["at"] for start, end in runs][1:])
            began = time.time()
            for arrival, path in zip(plan.arrivals, paths, strict=True):
                time.sleep(max(0, began + arrival * run_seconds - time.time()))
                lab.submit(path)
            states = [lab.wait(path, 3600)["state"] for path in paths]
            assert states == ["rejected" if "bad" in name else "landed" for name in names]
            submitted, landed = (
                {entry["task"]: entry["at"] for entry in lab.entries(kind) if entry["at"] > began}
                for kind in ("submitted", "landed")
            )
    wait = mean(at - submitted[task] for task, at in landed.items())
    show(
        f"{workers} workers",
        {"gate run s": run_seconds, "mean wait s": wait, "in runs": wait / run_seconds},
    )


if __name__ == "__main__":
    {"real": real, "simulated": simulated}[sys.argv[1]](*sys.argv[2:])
