import json
import signal
import subprocess

from support.judges import config, judge, prompts
from support.lab import eventually, write
from support.real_clients import Offline, bash, needs
from support.writers import AGENT, calls, prepare

MEND = "git rm -q bad; save"
DONE = {"text": "Done."}


def rejected(lab, name, **options):
    path = lab.task(name, {"bad": name, f"{name}.txt": "1"}, **options)
    assert lab.land(path)["state"] == "rejected"
    return path


def repair(lab, *arguments):
    answer = lab.operator("repair", *arguments)
    return answer, {row["name"]: row for row in answer.get("tasks", ())}


def test_a_rejected_task_gets_the_facts_and_a_plans_bounds(lab):
    prepare(lab, {"mended": MEND, "hopeless": "echo $n > bad$n; rm -f bad; save"})
    assert "Nothing to repair" in lab.run("coordinatord", "repair").stdout
    rejected(lab, "mended", spec="THE-SPEC")
    rejected(lab, "hopeless")
    answer, rows = repair(lab)
    assert [(row["outcome"], row["attempts"]) for row in rows.values()] == [
        ("landed", 1),
        ("failed", 3),
    ]
    assert (answer["exit"], answer["next"]) == (1, "coordinatord repair")
    [brief] = prompts(lab, "mended")
    assert "THE-SPEC" in brief and "bad is broken" in brief and "mended.txt" in lab.files()
    # The rejected commit is not gated again, and the spec stays as it was.
    assert [e["task"] for e in lab.entries("submitted")].count("mended") == 2
    assert not lab.entries("spec")


def test_a_task_that_someone_is_working_on_is_left_alone(lab):
    prepare(lab, dict.fromkeys(("attached", "visited", "edited"), MEND))
    lab.call("attach", rejected(lab, "attached"), pid=lab.pid)
    write(rejected(lab, "edited"), {"half": "done"})
    lab.task("fresh")
    with subprocess.Popen(["sleep", "300"], cwd=rejected(lab, "visited")) as visitor:
        try:
            answer, rows = repair(lab)
            named, _ = repair(lab, "attached", "visited", "fresh")
        finally:
            visitor.kill()
    assert (answer["exit"], rows) == (0, {})
    assert answer["left_alone"].keys() == {"attached", "visited", "edited"}
    assert (named["exit"], len(named["left_alone"])) == (1, 3)
    assert repair(lab, "nobody")[0]["error"]["code"] == "unknown_task"
    assert repair(lab, "edited")[0]["exit"] == 0 and "half" in lab.files()


def test_a_watch_repairs_each_rejection_once_as_it_comes(lab):
    prepare(lab, {"early": "true", "late": MEND})
    lab.submit(lab.task("early", {"bad": "1"}))
    command = ["coordinatord", "repair", "--watch", "--json"]
    with subprocess.Popen(command, cwd=lab.repo, env=lab.env, stdout=subprocess.PIPE) as watch:
        try:
            eventually(lambda: lab.entries("task_failed"))
            assert repair(lab)[0]["error"]["code"] == "already_running"
            rejected(lab, "read")
            lab.crash().serve().submit(lab.task("late", {"bad": "2", "good": "1"}))
            eventually(lambda: lab.entries("finished"))
        finally:
            watch.send_signal(signal.SIGINT)
        answer = json.loads(watch.stdout.read())
    assert [row["outcome"] for row in answer["tasks"]] == ["failed", "landed"]
    assert calls(lab) == ["early", "late"] and "just read" in answer["left_alone"]["read"]


@needs("claude")
def test_claudes_conversation_is_resumed_or_else_a_new_one_begins(lab):
    mend = bash("git rm -q bad && git commit -qm Mend && agents-shim submit")
    script = {
        f"JOB-{name}": [bash(f"touch bad {name}; git add -A; git commit -qm x"), DONE, DONE, mend]
        for name in ("kept", "lost")
    }
    with Offline(lab, script | {"SETBACK": [mend]}) as offline:
        lab.env["CLAUDE_CONFIG_DIR"] = str(lab.home / ".claude")
        lab.create(config=config(writer="claude")).serve().operator("connect", "claude")
        for name in ("kept", "lost"):
            ended = offline.claude(f"JOB-{name}", "-w", name, "--allowedTools", "Bash")
            assert lab.land(lab.task(name))["state"] == "rejected"
        next(lab.home.rglob(f"{ended['session_id']}.jsonl")).unlink()
        answer, rows = repair(lab)
        assert answer["exit"] == 0 and [row["attempts"] for row in rows.values()] == [1, 1], answer
        assert "bad is broken" in offline.heard("JOB-kept")
        assert "bad is broken" not in offline.heard("JOB-lost")
        assert {"kept", "lost"} <= set(lab.files())


def test_the_first_writers_vendor_is_no_independent_reviewer_of_a_repair(lab):
    agent = f'{AGENT}vendor = "second"\n'
    reviewer = judge(lab, "r", vendor="first")
    lab.create(config=config(agent, reviewer, writer="w", reviewers=["r"])).serve()
    prepare(lab, {"t": MEND})
    lab.call("attach", rejected(lab, "t"), vendor="first")
    assert repair(lab)[1]["t"]["review"] == "same-vendor-only"
