"""python -m bench.commands small|large|slow [CHECKOUT]: every command, through every interface.

Large is 50,000 files, 200 tasks, 500 queued submissions and 100,000 log entries. Its worktrees are
sparse but for those that are timed, since ten million files would measure only the disk. Given a
checkout, its files take the place of the made-up ones. Slow is small, with a remote that takes
500 ms for each call.
"""

import itertools
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil

from coordinatord.store.database import Store
from coordinatord.store.records import Submission

from bench.interfaces import hook, mcp_tools
from bench.one_off_commands import time_a_tasks_life, time_operators_one_off_commands
from bench.scenes import await_quiet, create, launch, medians, scratch, show, source_tree, timed
from bench.tickets import hammer, tail_latency
from support.lab import article, eventually

SIZES = {"small": (2500, 9, 9, 1000), "large": (50_000, 200, 500, 100_000)}
SIZES["slow"] = SIZES["small"]
ROUNDS = 9
serial = itertools.count()


def files_of(lab, checkout):
    names = lab.git("ls-files", "-z", cwd=checkout).split("\0")
    paths = {f"src/{name}": Path(checkout, name) for name in names}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}


def prepare(lab, size, checkout):
    """Fill a lab, and return the worktree to time."""
    files, tasks, queued, entries = SIZES[size]
    create(lab, files_of(lab, checkout) if checkout else source_tree(files, 600))
    if size == "slow":
        for program in ("upload", "receive"):
            lab.git("config", f"remote.origin.{program}pack", f"sleep 0.5; git {program}-pack")
    lab.serve().call("pause")
    own, commits = lab.task("timed", article("timed")), []
    lab.git("sparse-checkout", "set", "posts")  # New worktrees inherit it.
    paths = [lab.task(f"t{n}") for n in range(tasks - 1)]
    for n, path in zip(range(queued), itertools.cycle(paths)):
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
            task = store.tasks.live_at(str(path))
            store.submissions.add(
                Submission(task_id=task.id, task=task.name, commit=commit, submitted=time.time())
            )
    store.close()
    show("coordinatord start", {"cli": timed(lab.start)})
    await_quiet(lab)
    return own


def time_agents_commands(lab, own, tool):
    query = " ".join(lab.git("ls-files", "src").split()[333].split("/")[-2:])
    evidence = {"text": "seen", "source": "page.txt:1"}
    # The words after the command's name, and the arguments of its request and of its tool.
    commands = {
        "ticket": (["SP"], {"series": "SP"}),
        "evidence": (["seen", "--source", "page.txt:1"], evidence),
        "start": (["timed"], {"name": "timed"}),
        "status": ([], {}),
        "submit": (["-m", "Add a note"], {"message": "Add a note"}),
        "wait": (["--timeout", "0"], {"timeout": 0}),
        "sync": ([], {}),
        "context": ([query], {"query": query}),
    }

    def commit():
        lab.commit(own, {"note": str(next(serial))})

    for name, (words, args) in commands.items():
        ways = {
            "cli": partial(launch, lab, "agents-shim", name, *words, cwd=own),
            "mcp": partial(tool, name, **args, **({"wait": False} if name == "submit" else {})),
            "socket": partial(lab.call, "task_status" if name == "status" else name, own, **args),
        }
        show(f"agents-shim {name}", medians(ways, ROUNDS, commit if name == "submit" else None))
    for words in ("exec timed -- true", "evidence --run true"):
        action = {"cli": partial(launch, lab, "agents-shim", *words.split(), cwd=own)}
        show(f"agents-shim {words}", medians(action, ROUNDS))


def time_hooks(lab, own):
    events = {
        "PreToolUse": {"tool_name": "Bash", "tool_input": {"command": "pytest -q"}},
        "SessionStart": {},
        "Stop": {"stop_hook_active": False},
    }
    ways = {name: partial(hook, lab, own, name, **event) for name, event in events.items()}
    show("hooks", medians(ways, ROUNDS))


def time_operators_commands(lab):
    commands = [
        "status",
        "show t1",
        "log --task t1",
        "pause",
        "diff timed",
        "bump timed",
        "doctor --no-rehearse",
        "gc --dry-run",
        "report",
    ]
    commands += ["report --html ../r.html", "tickets", "log", "log --json", "log --verify"]
    for words in commands:
        action = {"cli": partial(launch, lab, "coordinatord", *words.split())}
        show(f"coordinatord {words}", medians(action, 5))


def time_landing(lab):
    began, store = time.perf_counter(), Store(lab.repo / ".git/coordinatord/state.db")
    queued = partial(store.submissions.count_in_state, "queued")
    lab.call("resume")
    tail_latency(lab, "while gating and landing", queued)
    eventually(lambda: not queued(), 900)
    figures = {
        "landed": store.submissions.count_in_state("landed"),
        "s": time.perf_counter() - began,
    }
    show("queue", figures | {"MB": psutil.Process(lab.pid).memory_info().rss / 1e6})


def main(size, checkout=None):
    with scratch() as lab:
        own = prepare(lab, size, checkout)
        indexing = threading.Thread(target=partial(lab.call, "context", own, query="file"))
        indexing.start()
        tail_latency(lab, "while the index is built", indexing.is_alive)
        indexing.join()
        show("python", medians({"cli": partial(launch, lab, sys.executable, "-c", "")}, ROUNDS))
        began = time.perf_counter()
        with mcp_tools(lab, own) as tool:
            show("agents-shim mcp", {"until ready": (time.perf_counter() - began) * 1000})
            time_agents_commands(lab, own, tool)
            time_hooks(lab, own)
            time_operators_commands(lab)
            time_landing(lab)
            time_a_tasks_life(lab, tool)
        time_operators_one_off_commands(lab)


if __name__ == "__main__":
    main(*sys.argv[1:])
