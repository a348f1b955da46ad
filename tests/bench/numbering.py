"""python -m bench.numbering: 64 placeholder articles against 64 plain files, on 10,000 articles.

The clock runs from the first submit to the last landing. The plain files go in the same folder.
The tasks' worktrees are sparse, to spare the disk; the gate's is not.
"""

import statistics

from bench.scenes import create, scratch, show, timed
from support.lab import CONFIG, article

BRANCHES = 64


def main():
    old = {k: v for n in range(1, 10_001) for k, v in article(f"old{n}", f"SP-{n}").items()}
    kinds = {"plain": lambda slug: {f"posts/{slug}.md": slug}, "placeholders": article}
    times = {kind: [] for kind in kinds}
    with scratch() as lab:
        create(lab, old, CONFIG + "[worktree]\npool = 0\n").serve()
        lab.git("sparse-checkout", "set", "--no-cone", "/*", "!/posts/*-old*")
        paths = [lab.task(f"t{n}") for n in range(BRANCHES)]
        lab.git("sparse-checkout", "disable")
        for turn in range(2):
            for kind, files in kinds.items():
                for n, path in enumerate(paths):
                    lab.git("reset", "-q", "--hard", "origin/main", cwd=path)
                    lab.commit(path, files(f"{kind}-{turn}-{n}"))

                def land():
                    submitted = [lab.submit(path) for path in paths]
                    assert {lab.wait(path)["state"] for path in submitted} == {"landed"}

                times[kind].append(timed(land) / 1000)
    plain, numbered = map(statistics.median, times.values())
    show("seconds", {"plain": plain, "placeholders": numbered, "ratio": numbered / plain})


if __name__ == "__main__":
    main()
