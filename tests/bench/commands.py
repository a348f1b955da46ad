"""python -m bench.commands small|large: every command, through the command line and the socket.

Large is 50,000 files, 200 tasks, 500 queued submissions and 100,000 log entries. Its worktrees are
sparse but for the one that is timed, since ten million files would measure only the disk.
"""

import itertools
import sys
import threading
import time

import psutil
from bench.scenes import create, launch, medians, scratch, show, source_tree, timed
from bench.tickets import hammer, tail_latency
from lab import article, eventually

from coordinatord.store.database import Store

SIZES = {"small": (2500, 9, 9, 1000), "large": (50_000, 200, 500, 100_000)}


def prepare(lab, size):
    """Fill a lab, and return the worktree to time."""
    files, tasks, queued, entries = SIZES[size]
    create(lab, source_tree(files, 600)).serve().call("pause")
    own, commits = lab.task("timed", article("timed")), []
    lab.git("sparse-checkout", "set", "posts")  # New worktrees inherit it.
    paths = [lab.task(f"t{n}") for n in range(tasks - 1)]
    for n, path in zip(range(queued), itertools.cycle(paths)):
        lab.git("reset", "-q", "--hard", "origin/main", cwd=path)
        lab.commit(path, article(f"a{n}"))
        lab.call("evidence", path, text="The links resolve", source="page.txt:1")
        commits.append((lab.git("rev-parse", "HEAD", cwd=path), path))
    lab.git("sparse-checkout", "disable")
    hammer(lab, 64, entries)
    lab.operator("stop")
    # A task's new submission replaces its last, so a longer queue has to be stored directly.
    store = Store(lab.repo / ".git/coordinatord/state.db", fence=lambda: None)
    with store.transaction():
        for commit, path in commits:
            task = store.tasks.last(path=str(path))
            store.submissions.add(
                task_id=task.id, task=task.name, commit=commit, submitted=time.time()
            )
    store.close()
    show("daemon start, ms", {"start": timed(lab.serve)})
    daemon = psutil.Process(lab.pid)
    eventually(lambda: daemon.cpu_percent(2) < 5, 600)
    return own


def main(size):
    with scratch() as lab:
        own = prepare(lab, size)
        indexing = threading.Thread(
            target=lab.call, args=("context", own), kwargs={"query": "file"}
        )
        indexing.start()
        tail_latency(lab, "while the index is built", indexing.is_alive)
        indexing.join()
        query = " ".join((own / "src/part3/file333.txt").read_text().split()[1:4])
        requests = {
            "ticket SP": ("ticket", {"series": "SP"}),
            "evidence seen --source page.txt:1": (
                "evidence",
                {"text": "a", "source": "page.txt:1"},
            ),
            "start timed": ("start", {"name": "timed"}),
            "status": ("task_status", {}),
            "submit": ("submit", {}),
            "wait --timeout 0": ("wait", {"timeout": 0}),
            "sync": ("sync", {}),
            f"context {query.replace(' ', ',')}": ("context", {"query": query}),
        }
        show(
            "python",
            medians({"cli": lambda: launch(lab, sys.executable, "-c", "import click")}, 15),
        )
        for words, (op, args) in requests.items():
            ways = {
                "cli": lambda w=words: launch(lab, "agents-shim", *w.split(), cwd=own),
                "socket": lambda o=op, a=args: lab.call(o, own, **a),
            }
            show(f"agents-shim {op}", medians(ways, 9))
        others = ["status", "show t1", "log --task t1", "pause", "doctor", "gc --dry-run", "report"]
        others += [
            f"report --html {lab.root}/r.html",
            "tickets",
            "log",
            "log --json",
            "log --verify",
        ]
        for words in others:
            action = {"cli": lambda w=words: launch(lab, "coordinatord", *w.split())}
            show(f"coordinatord {words[:14]}", medians(action, 9 if words == "status" else 3))
        began = time.perf_counter()
        lab.call("resume")
        store = Store(lab.repo / ".git/coordinatord/state.db")
        tail_latency(
            lab, "while gating and landing", lambda: store.submissions.count(state="queued")
        )
        eventually(lambda: not store.submissions.count(state="queued"), 900)
        landed, memory = (
            store.submissions.count(state="landed"),
            psutil.Process(lab.pid).memory_info(),
        )
        show("queue", {"landed": landed, "s": time.perf_counter() - began, "MB": memory.rss / 1e6})
        lab.commit(own, {"checked": "x"})
        show(
            "agents-shim check",
            {"cli": timed(lambda: launch(lab, "agents-shim", "check", cwd=own))},
        )
        finish = ("agents-shim", "finish", "timed", "--force")
        show("agents-shim finish", {"cli": timed(lambda: launch(lab, *finish))})


if __name__ == "__main__":
    main(*sys.argv[1:])
