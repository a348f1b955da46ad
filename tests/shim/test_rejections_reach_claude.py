"""The real Claude Code hears of what becomes of its work, and stays out of the checkout."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.lab import CONFIG, eventually
from support.real_clients import Offline, bash, needs, tool

pytestmark = needs("claude")
ALLOWED = ("--allowedTools", "Bash,Write,EnterWorktree,ExitWorktree")
SPOIL = bash("touch bad good; git add -A; git commit -qm Spoil; agents-shim submit")
MEND = bash("git rm -q bad; git commit -qm Mend; agents-shim submit")
DONE = {"text": "Done."}
NOTIFY = "[notify]\nrun = 'cat >> $SWITCHES/news'\n"


@pytest.fixture
def offline(lab):
    with Offline(lab, {}) as made:
        lab.env["CLAUDE_CONFIG_DIR"] = str(lab.home / ".claude")
        lab.create(config=CONFIG + NOTIFY + '[queue]\nprotected = ["rules"]\n').serve()
        assert lab.operator("connect", "claude")["exit"] == 0
        yield made


def let_it_stop(lab, offline):
    """Return some time after the model has ended its turn, with the gate still running."""
    eventually(lambda: lab.gate_runs() and any(len(r["messages"]) > 2 for r in offline.requests()))
    time.sleep(3)


def test_an_idle_claude_is_woken_by_a_rejection(lab, offline):
    offline.play({"JOB": [SPOIL, DONE, MEND, DONE]})
    lab.switch("hold")
    with offline.claude_in_terminal("JOB", "-w", "idle", *ALLOWED):
        let_it_stop(lab, offline)
        lab.switch("hold", False)
        eventually(lambda: "good" in lab.files())
    # This is how the client passes on a background hook's words.
    assert "task-notification" in offline.heard("JOB") and "bad is broken" in offline.heard("JOB")
    assert len(lab.entries("reminded")) == 1 and not (lab.switches / "news").exists()


def test_a_rejection_goes_to_notify_once_claude_has_been_killed(lab, offline):
    offline.play({"JOB": [SPOIL, DONE]})
    lab.switch("hold")
    with offline.claude_in_terminal("JOB", "-w", "idle", *ALLOWED) as client:
        let_it_stop(lab, offline)
        client.kill()
    lab.switch("hold", False)
    news = lab.switches / "news"
    eventually(lambda: news.exists() and "rejected" in news.read_text())


def test_a_headless_claude_does_not_end_before_the_decision(lab, offline):
    offline.play({"JOB": [SPOIL, DONE, MEND, DONE]})
    lab.switch("hold")
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(offline.claude, "JOB", "-w", "headless", *ALLOWED)
        try:
            let_it_stop(lab, offline)
            lab.crash().serve()
            assert not running.done()
        finally:
            lab.switch("hold", False)
        assert running.result()["exit"] == 0
    assert "good" in lab.files() and "bad is broken" in offline.heard("JOB")


def test_a_headless_claude_is_told_once_that_its_work_is_held(lab, offline):
    held = bash("touch rules; git add -A; git commit -qm Rules; agents-shim submit")
    offline.play({"JOB": [held, DONE, {"text": "It is held."}]})
    assert offline.claude("JOB", "-w", "held", *ALLOWED)["result"] == "It is held."
    assert "Your work has not landed" in offline.heard("JOB")


def test_claude_hears_of_a_conflict_at_its_next_tool_call(lab, offline):
    pause = 'until test -e "$SWITCHES/go"; do sleep 0.05; done'
    offline.play(
        {"JOB": [bash(f'echo mine > page.txt; touch "$SWITCHES/in"; {pause}'), bash("ls")]}
    )
    with ThreadPoolExecutor(1) as thread:
        thread.submit(offline.claude, "JOB", "-w", "slow", *ALLOWED)
        try:
            eventually((lab.switches / "in").exists)
            lab.landed("quick", {"page.txt": "theirs\n"})
            time.sleep(3)
        finally:
            lab.switch("go")
    assert "conflicts with what has landed on origin/main, in page.txt" in offline.heard("JOB")


def test_a_conversation_resumed_without_its_worktree_cannot_touch_the_checkout(lab, offline):
    stray = tool("Write", file_path=str(lab.repo / "stray"), content="x")
    back = tool("EnterWorktree", name="gone")
    leave = tool("ExitWorktree", action="keep")
    turns = [DONE, bash("touch stray"), stray, back, bash("touch inside"), leave, bash("touch own")]
    offline.play({"JOB": turns})
    session = offline.claude("JOB", "-w", "gone", *ALLOWED)["session_id"]
    path = lab.task("gone")
    lab.run("git", "worktree", "unlock", path)
    assert lab.call("finish", name="gone")["exit"] == 0
    offline.claude("Go on", "--resume", session, *ALLOWED)

    for refused in offline.results("JOB")[:2]:
        assert f"claude --worktree gone --resume {session}" in refused
    assert (lab.task("gone") / "inside").exists()
    assert lab.git("status", "--porcelain") == "?? own"


def test_a_conversation_resumed_with_its_worktree_goes_on_as_that_tasks_agent(lab, offline):
    offline.play({"JOB": [DONE, bash("touch inside; coordinatord status --json")]})
    session = offline.claude("JOB", "-w", "kept", *ALLOWED)["session_id"]
    offline.claude("Go on", "--resume", session, *ALLOWED)
    assert '"agent": "running"' in offline.results("JOB")[0]
    assert (lab.task("kept") / "inside").exists() and "outside its" not in offline.heard("JOB")


def test_a_fork_is_guarded_only_if_it_came_from_a_task(lab, offline):
    offline.play({"TASKS": [DONE, bash("touch stray")], "OPERATORS": [DONE, bash("touch own")]})
    for prompt, flags in (("TASKS", ["-w", "forked"]), ("OPERATORS", [])):
        session = offline.claude(prompt, *flags, *ALLOWED)["session_id"]
        offline.claude("Go on", "--resume", session, "--fork-session", *ALLOWED)
    assert 'belongs to the task "forked"' in offline.results("TASKS")[0]
    assert lab.git("status", "--porcelain") == "?? own"


def test_the_command_for_stranded_work_resumes_its_conversation(lab, offline):
    offline.play({"JOB": [bash("touch half"), DONE, bash("touch rest")]})
    offline.claude("JOB", "-w", "left", *ALLOWED)
    [item] = eventually(lambda: lab.call("status")["attention"])
    offline.claude("Go on", *ALLOWED, launcher=("sh", "-c", f'{item["command"]} "$@"'))
    assert {"half", "rest"} <= {file.name for file in lab.task("left").iterdir()}
