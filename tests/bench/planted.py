"""python -m bench.planted CLONE GATE FILE OLD NEW FILE OLD NEW: two faults in a real project.

Sixteen branches are queued. Two replace OLD with NEW in their FILE, and the others each add a
comment to one of the Python files beside the first.
"""

import random
import re
import sys
import time
from pathlib import Path
from statistics import mean

from bench.scenes import scratch, show, timed
from support.lab import settings

BRANCHES = 16


def commented(repo, files, chance):
    file = chance.choice(files)
    text = file.read_text()
    place = chance.choice([found.start() for found in re.finditer(r"\n\n\n", text)] or [len(text)])
    return {str(file.relative_to(repo)): f"{text[:place]}\n# {chance.random()}{text[place:]}"}


def main(clone, gate, *faults):
    chance = random.Random(1)
    with scratch() as lab:
        lab.git("clone", "-q", "--bare", Path(clone).resolve(), lab.remote, cwd=lab.root)
        lab.git("branch", "-M", "main", cwd=lab.remote)
        lab.git("clone", "-q", lab.remote, lab.repo, cwd=lab.root)
        lab.configure(settings(gate))
        gate_seconds = timed(lambda: lab.run("sh", "-c", gate).check_returncode()) / 1000
        sources = sorted((lab.repo / faults[0]).parent.glob("*.py"))
        changes = [commented(lab.repo, sources, chance) for _ in range(BRANCHES)]
        bad = chance.sample(range(BRANCHES), 2)
        for place, (file, old, new) in zip(bad, (faults[:3], faults[3:]), strict=True):
            changes[place] = {file: (lab.repo / file).read_text().replace(old, new, 1)}
        lab.serve().call("pause")
        paths = [lab.submit(lab.task(f"t{n}", files)) for n, files in enumerate(changes)]
        began = time.time()
        lab.call("resume")
        reasons = [lab.wait(path, 3600)["reason"] for path in paths]
        answered = time.time() - began
        assert reasons == ["gate_failed" if n in bad else None for n in range(BRANCHES)], reasons
        wait = mean(entry["at"] - began for entry in lab.entries("landed"))
    in_runs = {"mean wait": wait / gate_seconds, "all answered": answered / gate_seconds}
    show(clone, {"gate s": gate_seconds, **in_runs})


if __name__ == "__main__":
    main(*sys.argv[1:])
