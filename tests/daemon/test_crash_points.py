"""Kills the daemon after step one of a task's life, then after step two, and so on to the end."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agents_shim.client import Client
from agents_shim.place import locate

from support.lab import CONFIG, article, eventually, is_alive

SHARES = 2


def live_a_task(lab, name):
    def call(op, folder, **args):
        return Client(locate(str(folder)), patience=60).call(op, **args)

    task = call("start", lab.repo, name=name, series="SP")
    path = Path(task["path"])
    lab.commit(path, article(f"{name}-reserved", task["ticket"]) | article(f"{name}-pending"))
    lab.push_from_outside({name: "x"})
    call("sync", path)
    seq = call("evidence", path, text=name, source="page.txt:1")["seq"]
    outcome = call("wait", path, submission=call("submit", path)["id"], timeout=60)
    (path / "draft").write_text(name)
    saved = call("finish", lab.repo, name=name, force=True)["saved"]
    assert lab.git("show", f"{saved}:draft") == name
    return path, seq, outcome


@pytest.mark.parametrize("share", range(SHARES))
def test_every_promise_holds_after_a_crash_at_any_step(lab, share):
    lab.create(config=CONFIG + "[worktree]\npool = 0\n")
    crashing = (Path(__file__).parent.parent / "support/crashing_daemon.py").read_text()
    fuse, blown, steps, lives = lab.switches / "fuse", lab.switches / "blown", set(), {}
    lab.serve_altered(crashing)
    for step in itertools.count(1 + share, SHARES):
        fuse.with_name("new").write_text(str(step))
        fuse.with_name("new").rename(fuse)
        with ThreadPoolExecutor() as threads:
            life = threads.submit(live_a_task, lab, f"t{step}")
            eventually(lambda life=life: blown.exists() or life.done())
            if crashed := blown.exists():
                steps.add(blown.read_text())
                blown.unlink()
                eventually(lambda: not is_alive(lab.pid))
                lab.serve_altered(crashing)
            lives[f"t{step}"] = life.result()
        if not crashed:
            break
    fuse.unlink(missing_ok=True)
    lab.close()

    assert len(lives) > 10
    # Which steps fall to which share depends on timing.
    assert "transaction" in steps and len(steps) >= 5
    entries = lab.entries()
    assert lab.operator("log", "--verify")["verified"]
    given = [ticket for _, _, outcome in lives.values() for ticket in outcome["tickets"]]
    assert given == [f"SP-{n}" for n in range(152, 152 + 2 * len(lives))]
    assert len(lab.files("posts")) == len(given)
    assert lab.history("%H")[-3::-2] == [outcome["commit"] for _, _, outcome in lives.values()]
    assert set(lab.history("%T")[-3::-2]) <= set(lab.gate_runs("passed"))
    for name, (path, seq, _) in lives.items():
        kinds = [entry["kind"] for entry in entries if entry["task"] == name]
        once = ("started", "ticket", "evidence", "submitted", "landed", "finished")
        assert [kinds.count(kind) for kind in once] == [1] * len(once)
        assert (entries[seq - 1]["text"], path.exists()) == (name, False)
    assert "coord-task" not in lab.git("worktree", "list")
    assert lab.git("branch", "--list", "task-*") == lab.git("status", "--porcelain") == ""
