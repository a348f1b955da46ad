"""python -m bench.flakes [NIGHTS]: good branches that are rejected with one run in ten flaky."""

import random
import sys

from bench.scenes import show
from support.simulation import Night, Simulation


def main(nights="1000"):
    for output in ("nothing", "file", "test"):
        good = wronged = 0
        for seed in range(int(nights)):
            chance = random.Random(seed)
            bad = {number for number in range(1, 17) if chance.random() < 0.1}
            arrivals = sorted(chance.uniform(0, 16) * (seed % 2) for _ in range(16))
            night = Night(arrivals, bad, output=output, flake_rate=0.1, seed=seed)
            if seed % 3:
                # A test loads a file of one submission, which half of the time is the wrong one.
                night.probe_time, night.loads = (
                    0.1,
                    lambda test, off=seed % 3 - 1: [abs(test) + off],
                )
            done = Simulation(night).run()
            good += len(arrivals) - len(bad)
            wronged += len(done.rejected.keys() - bad)
        show(f"A failure names: {output}", {"good": good, "rejected": wronged})


if __name__ == "__main__":
    main(*sys.argv[1:])
