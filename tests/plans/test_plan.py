import json
import re
import signal
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_shim.protocol import Error
from coordinatord import config as settings
from coordinatord.config.base import parse
from coordinatord.models.calls import is_looping
from coordinatord.plans import plan_file
from coordinatord.plans.overlap import overlap

from support.judges import PASS, config, failing, finding, judge, printing, prompts
from support.lab import eventually, is_alive, write
from support.writers import AGENT, PLAIN, calls, prepare, run


def begin(lab):
    command = ["coordinatord", "run", "../plan.toml", "--json"]
    return subprocess.Popen(command, cwd=lab.repo, env=lab.env, stdout=subprocess.PIPE)


def hanging(lab):
    kept = lab.switches / "pid"
    eventually(kept.exists)
    return int(kept.read_text())


def test_nine_tasks_with_a_dependency_a_conflict_a_bad_attempt_and_a_loop(lab):
    rival = """
    if test $n = 1; then touch "$s/$t"; await {}; echo "$t" > page.txt
    else agents-shim sync; printf 'left\\nright\\n' > page.txt; fi; save"""
    tasks = {
        "intro": ("cp outline.txt intro.txt; save", 'after = ["outline"]'),
        "outline": PLAIN + "; agents-shim evidence 'THREE-PARTS' --source outline.txt:1",
        "left": rival.format("right"),
        "right": rival.format("left"),
        "sloppy": f"echo '{{\"cost\": 0.5}}'; test $n = 1 && touch bad || rm bad; {PLAIN}",
        "looper": """touch notes; while echo '{"tool": "ls"}'; do sleep 0.01; done""",
        "sequel": (PLAIN, 'after = ["looper"]'),
        "post": (
            "mkdir posts; echo 'ticketId: SP-152' > posts/sp-152-a.md; save",
            'ticket = "SP"',
        ),
        "eager": PLAIN + "; agents-shim submit --wait; echo I failed",
    }
    prepare(lab, tasks, judge(lab, "sage", "echo KEEP-BOTH"), advisors=["sage"])
    lab.configure(
        (lab.repo / "coordinator.toml").read_text() + "[notify]\nrun = 'cat >> $SWITCHES/news'\n"
    )
    answer, rows = run(lab)

    lost = {name: row["outcome"] for name, row in rows.items() if row["outcome"] != "landed"}
    assert (answer["exit"], lost) == (1, {"looper": "failed", "sequel": "skipped"})
    assert (rows["looper"]["stage"], rows["looper"]["reason"]) == ("write", "writer_loop")
    assert "notes" in lab.git("status", "--porcelain", cwd=rows["looper"]["path"])
    assert [task["task"] for task in lab.call("status")["tasks"]] == ["looper"]
    assert lab.read("page.txt") == b"left\nright\n" and lab.read("intro.txt") == b"outline\n"
    assert rows["post"]["ticket"] == "SP-152" and "Ticket: SP-152" in prompts(lab, "post")[0]
    assert rows["post"]["commit"] in lab.history("%H") and lab.tip_passed()

    [brief] = prompts(lab, "intro")
    assert "Write intro\n\nDone when: It is" in brief and "THREE-PARTS (outline.txt:1" in brief
    assert "bad is broken" in prompts(lab, "sloppy")[1]
    assert (rows["sloppy"]["attempts"], rows["sloppy"]["cost"], answer["cost"]) == (2, 1, 1)
    winner, loser = sorted(("left", "right"), key=lambda name: rows[name]["lost_races"])
    assert (rows[loser]["attempts"], rows[loser]["lost_races"]) == (1, 1)
    assert all(words in prompts(lab, loser)[1] for words in ("page.txt", f"+{winner}", "KEEP-BOTH"))
    assert len(prompts(lab, "sage")) == 1 and len(lab.entries("writer")) == len(calls(lab)) == 10
    assert [e["data"]["stage"] for e in lab.entries("task_failed")] == ["write"]
    assert "7 of 9 landed" in lab.entries("plan")[0]["text"]
    eventually((lab.switches / "news").exists)

    prepare(lab, tasks | {"looper": PLAIN})
    done = lab.run("coordinatord", "run", "../plan.toml")
    assert done.returncode == 0 and calls(lab)[10:] == ["looper", "sequel"]
    assert "9 of 9 landed" in done.stdout and "of the agents' time" in done.stdout
    assert "sequel [landed]" in done.stderr and "notes" in lab.files()


def test_the_brief_lists_relevant_files_and_jobs_and_paths_limit_what_runs_together(lab):
    alone = f'mkdir "$s/turn" || exit 1; sleep 0.3; rmdir "$s/turn"; {PLAIN}'
    shared = 'echo "$t" >> page.txt; save'
    tasks = {"title": (shared, 'paths = ["*.txt"]'), "b": (shared, 'paths = ["page.txt"]')}
    prepare(lab, tasks, head="[limits]\nattempts = 1\n")
    assert run(lab)[0]["exit"] == 0 and lab.read("page.txt") == b"title\ntitle\nb\n"
    assert re.search(r"RELEVANT FILES\n[\d.]+  page.txt:1-1", prompts(lab, "title")[0])
    prepare(lab, dict.fromkeys("cd", alone), head="[limits]\nattempts = 1\n")
    assert run(lab, "--jobs", "1")[0]["exit"] == 0


def test_each_bound_ends_its_own_task(lab):
    tool = """for i in 1 2 3 4; do echo "{\\"tool\\": $i}"; done; sleep 300"""
    tasks = {
        "boast": "echo 'All done, and landed.'",
        "untidy": "touch file",
        "crash": "echo $n > file$n; exit 9",
        "modest": f"{PLAIN}; exit 1",
        "slow": (f"{PLAIN}; sleep 300", "limits = {seconds = 0.5}"),
        "dear": ("""echo '{"cost": 2}'; sleep 300""", "limits = {dollars = 1}"),
        "busy": (tool, "limits = {turns = 3}"),
        "vain": ("echo $n > bad; save", "limits = {attempts = 9}"),
        "limited": (f"test $n = 1 && exit 75; {PLAIN}", "limits = {attempts = 1}"),
    }
    prepare(lab, tasks)
    _, rows = run(lab)
    assert {name: (r["stage"], r["reason"], r["attempts"]) for name, r in rows.items()} == {
        "boast": ("submit", "nothing_to_land", 2),
        "untidy": ("submit", "dirty", 2),
        "crash": ("write", "writer_crash", 3),
        "modest": ("done", None, 1),
        "slow": ("write", "writer_time", 1),
        "dear": ("write", "writer_money", 1),
        "busy": ("write", "writer_turns", 1),
        "vain": ("gate", "gate_failed", 3),
        "limited": ("done", None, 1),
    }
    assert "no progress.\nbad is broken" in rows["vain"]["message"]
    assert "slow.txt" not in lab.files()


def test_the_runs_own_bounds(lab):
    spend = f"""echo $COORDINATORD_BUDGET >> "$s/budgets"; echo '{{"cost": 1}}'; {PLAIN}"""
    meet = 'touch "$s/$t"; await a; await b; '
    tasks = {"a": meet + spend, "b": meet + spend, "c": (spend, 'after = ["a", "b"]')}
    prepare(lab, tasks, head="[run]\ndollars = 2\n")
    _, rows = run(lab, "--jobs", "2")
    assert [row["outcome"] for row in rows.values()] == ["landed", "landed", "skipped"]
    assert (lab.switches / "budgets").read_text().split() == ["1", "1"]

    prepare(lab, {"d": "hang"}, head="[run]\nseconds = 2\n")
    answer, rows = run(lab)
    assert (answer["exit"], rows["d"]["reason"]) == (1, "limit")
    assert not any(is_alive(int(kept.read_text())) for kept in lab.switches.glob("pid"))


def test_findings_go_back_to_the_writer_and_a_repeated_failure_to_the_advisor(lab):
    strict = f"grep -q +right && {printing(PASS)}test $? = 0 || "
    reviewer = judge(lab, "r", strict + printing(failing(finding(text="SAY-RIGHT"))))
    tasks = {
        "fix": "test $n = 3 && echo right > a.txt || echo wrong > a.txt; save",
        "argue": "test $n = 1 && { touch b; save; } || agents-shim dispute 1 'It is not.'",
        "next": (PLAIN, 'after = ["argue"]'),
    }
    advisor = judge(lab, "sage", printing({"cost": 0.25}) + "echo LISTEN")
    prepare(lab, tasks, reviewer, advisor, reviewers=["r"], advisors=["sage"])
    answer, rows = run(lab)
    assert [row["outcome"] for row in rows.values()] == ["landed", "held", "skipped"]
    assert (answer["exit"], rows["fix"]["cost"]) == (4, 0.25)
    _, second, third = prompts(lab, "fix")
    assert "SAY-RIGHT" in second and "LISTEN" not in second and "LISTEN" in third
    assert "Done when: It is" in prompts(lab, "r")[0]

    lab.call("approve", name="argue")
    lab.configure(config(AGENT, writer="w"))
    assert run(lab)[0]["exit"] == 0 and calls(lab).count("argue") == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_loses_nothing_and_resumes(lab, number):
    half = "test $n = 1 && { touch one; save; touch two; hang; }; save"
    prepare(lab, {"a": (PLAIN, 'ticket = "SP"'), "b": (half, 'after = ["a"]\nticket = "SP"')})
    with begin(lab) as runner:
        writer = hanging(lab)
        if number == signal.SIGINT:
            assert run(lab)[0]["error"]["code"] == "already_running"
        runner.send_signal(number)
        said = runner.stdout.read()
    if number == signal.SIGINT:
        assert [row["outcome"] for row in json.loads(said)["tasks"]] == ["landed", "stopped"]
        assert runner.returncode == 130 and not is_alive(writer)
    assert "one" not in lab.files()

    answer, rows = run(lab)
    assert answer["exit"] == 0 and calls(lab) == ["a", "b", "b"] and not is_alive(writer)
    assert {"one", "two"} <= set(lab.files()) and rows["b"]["ticket"] == "SP-153"
    assert "You were interrupted" in prompts(lab, "b")[1]


def test_daemon_restarts_disturb_neither_writing_nor_waiting(lab):
    prepare(lab, {"a": f'touch "$s/here"; await go; {PLAIN}'})
    lab.switch("hold")
    with begin(lab) as runner:
        eventually((lab.switches / "here").exists)
        lab.crash().switch("go")
        lab.serve()
        eventually(lab.gate_runs)
        lab.crash().switch("hold", False)
        lab.serve()
        runner.communicate(timeout=90)
    assert (runner.returncode, calls(lab), len(lab.entries("writer"))) == (0, ["a"], 1)


def test_a_crashed_daemon_is_started_again_and_a_stopped_one_ends_the_run(lab):
    lab.create(config=config(AGENT, writer="w")).serve()
    stop = f"{PLAIN}; cd {lab.repo}; coordinatord stop"
    prepare(lab, {"a": f"kill -9 {lab.pid}; {PLAIN}", "b": (stop, 'after = ["a"]')})
    hasty = (
        "from coordinatord.plans import connection; connection.ABSENT_SECONDS = 0.05\n"
        "import runpy; runpy.run_module('coordinatord', run_name='__main__')"
    )
    done = lab.run(sys.executable, "-c", hasty, "run", "../plan.toml")
    assert lab.operator("stop")["pid"] is None
    assert done.returncode == 130 and done.stderr.count("starting it again") == 1
    assert "1 of 2 landed, 1 stopped; the run ended because the daemon was stopped" in done.stdout


def test_a_writer_may_finish_its_task_and_cannot_replace_its_spec(lab):
    tasks = {
        "tidy": f"{PLAIN}; agents-shim submit --wait; agents-shim finish",
        "quit": f"{PLAIN}; agents-shim finish --force",
        "wreck": 'rm -rf "$PWD"',
        "lax": f"agents-shim start lax --spec ANYTHING; {PLAIN}",
        "next": (PLAIN, 'after = ["tidy", "lax"]'),
    }
    prepare(lab, tasks, judge(lab, "r"), reviewers=["r"])
    _, rows = run(lab)
    lost = {name: row["reason"] for name, row in rows.items() if row["outcome"] != "landed"}
    assert lost == {"quit": "finished", "wreck": "no_worktree"}
    assert rows["tidy"]["commit"] in lab.history("%H")
    assert not any("ANYTHING" in prompt for prompt in prompts(lab, "r"))


def test_a_name_that_landed_with_another_spec_is_another_task(lab):
    prepare(lab, {"a": "true"})
    path = lab.landed("a", {"earlier": "x"})
    lab.call("attach", path, pid=lab.pid)
    assert run(lab)[1]["a"]["reason"] == "busy"
    lab.crash().serve()
    assert run(lab)[1]["a"]["reason"] == "nothing_to_land"


def load(folder, *tasks):
    text = "".join(f'[[task]]\nspec = "x"\n{keys}\n' for keys in tasks)
    write(folder, {"plan.toml": text, "c.toml": config()})
    return plan_file.load(folder / "plan.toml", parse(folder / "c.toml", settings.Config))


def step(name, **keys):
    keys = {"name": name, "done_when": "y"} | keys
    return "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items())


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        ([], "missing key `task`"),
        (['name = "a"'], "a has no `done_when`"),
        ([step("a", done_when=" ")], "a has no `done_when`"),
        ([step("a", after=["b"])], "a comes after b, which is not in the plan"),
        ([step("a", after=["b"]), step("b", after=["a"])], "circular: a → b → a"),
        ([step("a"), step("a ")], "two tasks are named a"),
        ([step("a", ticket="XX")], "not a series"),
        ([step("a", afterwards=[])], "unknown key `afterwards`"),
        ([step("a\nb")], "one line"),
    ],
)
def test_a_bad_plan_is_refused(tmp_path, tasks, words):
    with pytest.raises(Error, match=words) as refusal:
        load(tmp_path, *tasks)
    assert (refusal.value.code, refusal.value.status) == ("bad_plan", 2)


def test_a_dry_run_shows_the_order_and_advises_without_a_daemon(lab):
    lab.create()
    tasks = step("a", paths=["x/**"]), step("b", paths=["x/y"]), step("c", after=["a"], paths=["x"])
    load(lab.root, *tasks)
    answer, _ = run(lab, "--dry-run")
    assert answer["order"] == [["a"], ["b"], ["c"]]
    assert "a overlap those of b," in answer["advice"][0] and "Fewer than" in answer["advice"][-2]
    assert "name a writer" in answer["advice"][-1]
    assert not list(plan_file.advice(load(lab.root, *map(step, "abc"))))
    assert run(lab)[0]["error"]["code"] == "no_writer"
    assert not (lab.repo / ".git/coordinatord").exists()


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("posts/**", "posts/a.md", True),
        ("*.md", "docs/**", True),
        ("src/*/a.py", "src/x/*.py", True),
        ("./src", "src/a/b.py", True),
        ("conf.d", "conf.d/a", True),
        ("*.md", "*.py", False),
        ("README.md", "**/*.py", False),
        ("posts/a-*", "posts/b-*", False),
        ("src/**", "src2/**", False),
        ("!src/**", "src/**", False),
    ],
)
def test_overlap(a, b, expected):
    assert overlap((a,), (b,)) == overlap((b,), (a,)) == expected


@given(*[st.text("ab*?", min_size=1, max_size=4)] * 2, st.text("ab", min_size=1, max_size=4))
def test_patterns_that_match_one_file_overlap(a, b, name):
    both = fnmatchcase(name, a) and fnmatchcase(name, b)
    assert not both or overlap((f"d/{a}.x",), (f"d/{b}.x",))


def test_a_loop_is_the_same_few_calls_with_nothing_between():
    assert is_looping([9, *[1] * 8]) and is_looping([1, 2, 3] * 8)
    assert not is_looping([1] * 7)
    assert not is_looping([call for edit in range(20) for call in (edit, -1)])


def test_a_killed_writers_half_does_not_land_and_a_failure_stays_in_view(lab):
    prepare(lab, {"killed": f"{PLAIN}; kill -9 $$", "lazy": "echo 'no key' >&2; exit 1"})
    _, rows = run(lab)
    assert [row["outcome"] for row in rows.values()] == ["failed", "failed"]
    assert "killed.txt" not in lab.files()
    told = {item["task"]: item for item in lab.call("status")["attention"]}
    assert (told["lazy"]["kind"], "no key" in told["lazy"]["text"]) == ("failed", True)
    assert lab.operator("gc")["tasks"] == []


def test_a_removal_that_a_pull_undid_goes_back_to_the_writer(lab):
    script = f"""
    if test $n = 1; then
        touch scratch; {PLAIN}; agents-shim submit --wait
        git rm -q scratch; git commit -q --amend --no-edit; git pull -q --rebase origin main
    else git rm -q scratch; save; fi"""
    prepare(lab, {"tidy": script})
    _, rows = run(lab)
    assert (rows["tidy"]["stage"], rows["tidy"]["attempts"]) == ("done", 2)
    assert "scratch" not in lab.files()
