"""python -m bench.clean_room: what making a slot clean adds to a gate run.

Each round checks a new commit with a gate that leaves files behind and otherwise takes no time. The
figure is the time from the end of one gate's command to the start of the next one's, with both
checks already queued. It includes judging the first run and building the second candidate.
"""

import statistics
from itertools import pairwise

from bench.scenes import create, scratch, show, source_tree
from support.lab import at_once, eventually, settings

ROUNDS = 12
CLOCK = 'date +%s.%N >> "$SWITCHES/{}"'
GATE = f"""
{CLOCK.format("began")}
while test -e "$SWITCHES/hold"; do sleep 0.05; done
mkdir -p build/output; touch build/output/file{{1..200}} litter
{CLOCK.format("ended")}
"""
# 50,000 files of 10 kB in 5,000 folders, about the shape of a large node_modules.
DEPENDENCIES = """
import pathlib
for n in range(50_000):
    file = pathlib.Path(f"build/deps/{n // 100}/{n // 10}/{n}.js")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(bytes(10_000))
"""


def measure(title, **worktree):
    with scratch() as lab:
        files = source_tree(2500, 14_400) | {"install.py": DEPENDENCIES}
        create(lab, files, settings(GATE)).serve()
        paths = [lab.task(f"task {n}", {f"src/part{n}/new.txt": "x"}) for n in range(ROUNDS)]
        lab.configure(settings(GATE, **worktree))
        lab.switch("hold")

        def check(path):
            if path:
                assert lab.call("check", path, timeout=600)["state"] == "passed"
            else:
                eventually(lambda: lab.gate_runs("began"), 600)
                lab.run("sh", "-c", "sync; sleep 3")
                lab.switch("hold", False)

        at_once(check, [*paths, None])
        runs = zip(lab.gate_runs("began"), lab.gate_runs("ended"), strict=True)
        gaps = [float(later[0]) - float(earlier[1]) for earlier, later in pairwise(runs)]
        show(title, {"median s": statistics.median(gaps), "slowest s": max(gaps)})


if __name__ == "__main__":
    measure("2,500 files")
    measure("with 500 MB of dependencies", setup="python3 install.py", lockfiles=["install.py"])
