"""What the benchmarks share: repositories of a given size, and fair ways to time."""

import json
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager

import psutil

from support.lab import Lab, eventually


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as root:
        lab = Lab(root)
        try:
            yield lab
        finally:
            lab.close()


def source_tree(files, bytes_each, seed=0):
    """Text that compresses about as source code does."""
    chance = random.Random(seed)
    words = [
        "".join(chance.choices("abcdefghijklmnop", k=chance.randint(3, 11))) for _ in range(3000)
    ]
    lines = [" ".join(chance.choices(words, k=5)) + "\n" for _ in range(5000)]
    return {
        f"src/part{n // 100}/file{n}.txt": f"{n}\n"
        + "".join(chance.choices(lines, k=bytes_each // 40))
        for n in range(files)
    }


def settle(lab):
    """Pack the objects, as they are in any clone, and let git's clean-up finish."""
    for folder in {lab.repo, lab.remote}:
        lab.git("-c", "gc.autoDetach=false", "gc", "-q", cwd=folder)


def create(lab, *args, **options):
    lab.git("config", "--global", "gc.auto", "0", cwd=lab.root)
    settle(lab.create(*args, **options))
    return lab


def await_quiet(lab):
    daemon = psutil.Process(lab.pid)
    eventually(lambda: daemon.cpu_percent(2) < 5 and not daemon.children()[1:], 600)


def timed(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def launch(lab, *argv, cwd=None, stdin=b""):
    done = subprocess.run(argv, cwd=cwd or lab.repo, env=lab.env, input=stdin, capture_output=True)
    assert done.returncode in (0, 4), (argv, done.stdout, done.stderr)


def medians(actions, rounds, before_each=None):
    """Time the actions in turn, so that the machine's noise falls on all of them alike."""

    def once(action):
        if before_each:
            before_each()
        return timed(action)

    times = [[*map(once, actions.values())] for _ in range(rounds)]
    return {
        name: statistics.median(each)
        for name, each in zip(actions, zip(*times, strict=True), strict=True)
    }


def show(title, figures):
    rounded = {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}
    print(f"{title}: {json.dumps(rounded)}", flush=True)
