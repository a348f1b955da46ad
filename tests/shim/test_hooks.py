"""The hooks, run as Claude Code runs them."""

import json
import re
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from agents_shim.client import RESTART_SECONDS
from coordinatord.cli.claude_settings import hook_settings

from support.lab import CONFIG, eventually, write


def hooks(lab):
    return hook_settings(lab.repo / ".git/coordinatord")["hooks"]


def fire(lab, name, cwd, /, env=None, **fields):
    event = {"hook_event_name": name, "cwd": str(cwd), "transcript_path": "/t.jsonl"} | fields
    command = hooks(lab)[name][0]["hooks"][0]["command"]
    done = lab.run("sh", "-c", command, cwd=cwd, stdin=json.dumps(event), env=env)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def before(lab, cwd, command, env=None):
    return fire(lab, "PreToolUse", cwd, env, tool_name="Bash", tool_input={"command": command})


def stopping(lab, cwd, again=False):
    said = fire(lab, "Stop", cwd, stop_hook_active=again).stdout
    return json.loads(said)["reason"] if said else None


def briefed(lab, cwd):
    return json.loads(fire(lab, "SessionStart", cwd).stdout)["hookSpecificOutput"][
        "additionalContext"
    ]


def test_the_briefing_is_short_and_names_task_ticket_and_spec(served):
    text = briefed(served, served.task("文章/intro", series="SP", spec="Write the introduction"))
    assert all(
        part in text for part in ("文章/intro", "SP-152", "| Write the introduction", "submit")
    )
    wordy = briefed(served, served.task("a " * 99, spec="word " * 5000))
    assert "SP-PENDING" in wordy and "Read its spec" in wordy
    assert max(len(text.split()), len(wordy.split())) < 300
    assert "submit --wait" not in briefed(served, served.task("look", read_only=True))
    assert fire(served, "SessionStart", served.repo).stdout == ""


def test_the_briefing_offers_only_what_is_set_up(served):
    path = served.task("one")
    assert "shim check" in briefed(served, path) and "shim ask" not in briefed(served, path)
    served.configure('gate = []\n[roles]\nadvisors = ["claude"]\n')
    assert "shim check" not in briefed(served, path) and "shim ask" in briefed(served, path)


def test_every_writing_tool_is_guarded_wherever_the_agent_has_gone(served):
    path, page = served.task("one"), str(served.repo / "page.txt")
    for tool, given in {
        "Edit": {"file_path": page},
        "Write": {"file_path": page, "content": "x" * 2_000_000},
        "NotebookEdit": {"notebook_path": page},
        "Monitor": {"command": f"date > {page}"},
        "mcp__coordinatord__evidence_run": {"command": f"date > {page}"},
    }.items():
        assert re.search(hooks(served)["PreToolUse"][0]["matcher"], tool)
        done = fire(served, "PreToolUse", path, tool_name=tool, tool_input=given)
        assert done.returncode == 2 and f"Make the change in {path}/page.txt" in done.stderr
    assert before(served, served.repo, "touch x", {"CLAUDE_PROJECT_DIR": str(path)}).returncode == 2
    assert before(served, served.repo, "touch x; git push").returncode == 0


def test_the_copy_of_the_users_instructions_is_not_to_be_edited(served):
    done = before(served, served.task("one"), "echo Remember >> ../CLAUDE.local.md")
    assert done.returncode == 2 and "in the original" in done.stderr


def test_the_alternative_to_the_stash_works_and_is_each_worktrees_own(served):
    paths = [served.task(name) for name in ("one", "two")]
    aside, back = re.findall("`(.*?)`", before(served, paths[0], "git stash").stderr)
    for path in paths:
        write(path, {"page.txt": path.name})
    for step, expected in ((aside, lambda _: "title\n"), (back, lambda path: path.name)):
        for path in paths:
            assert before(served, path, step).returncode == 0
            assert served.run("sh", "-c", step, cwd=path).returncode == 0
            assert (path / "page.txt").read_text() == expected(path)


def test_a_stopping_agent_is_told_each_thing_once_and_only_a_few_in_a_row(served):
    path = served.task("one")
    assert stopping(served, path) is None
    served.commit(path, {"bad": "1"})
    assert "Your commits to bad are not submitted" in stopping(served, path)
    assert stopping(served, path, again=True) is None
    served.submit(path)
    eventually(lambda: served.call("status")["submissions"][0]["state"] == "rejected")
    assert "bad is broken" in stopping(served, path, again=True)
    assert stopping(served, path, again=True) is None
    told = []
    for number in range(3):
        served.commit(path, {"bad": None} if number == 0 else {"good": str(number)})
        served.commit(path, {"more": str(number)})
        told.append(bool(stopping(served, path, again=True)))
    assert told == [True, False, False] and stopping(served, path)
    assert served.land(path)["state"] == "landed" and stopping(served, path) is None


def test_the_guard_rides_out_a_restart_and_says_when_it_could_not_check(served):
    path = served.task("one")
    served.crash()
    with ThreadPoolExecutor(1) as thread:
        unchecked = before(served, path, "git stash")
        thread.submit(served.serve)
        eventually(lambda: before(served, path, "git stash").returncode == 2)
    for done, cause in ((unchecked, "No daemon"), (before(served, path, "$(" * 5000), "nested")):
        reply = json.loads(done.stdout)
        assert done.returncode == 0 and cause in reply["systemMessage"]
        assert "not guarding" in reply["hookSpecificOutput"]["additionalContext"]


def test_a_missing_install_hinders_only_tasks(lab):
    command = hooks(lab)["PreToolUse"][0]["hooks"][0]["command"]
    broken = command.replace(shlex.quote(sys.executable), "/gone/python")
    write(lab.root, {"coord-task-1/file": ""})
    assert lab.run("sh", "-c", broken, cwd=lab.root).returncode == 0
    assert lab.run("sh", "-c", broken, cwd=lab.root / "coord-task-1").returncode != 0


def test_removing_a_worktree_spares_unlanded_work(served):
    path = served.task("one", {"new.txt": "1"})
    done = fire(served, "WorktreeRemove", served.repo, worktree_path=str(path))
    assert done.returncode == 2 and "have not landed" in done.stderr and path.exists()


def test_the_guard_imports_nothing_heavy_and_no_module_of_the_project(served):
    path = served.task("one")
    write(path, {"json.py": "raise SystemExit(9)"})
    done = before(served, path, "ls", {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "agents_shim.client" in imported
    assert not imported & {"click", "coordinatord", "subprocess", "agents_shim.text"}


def test_only_a_rejection_that_nobody_reads_goes_to_notify(lab):
    lab.create(config=CONFIG + "[notify]\nrun = 'cat >> $SWITCHES/news'\n").serve()
    assert lab.outcome("read", {"bad": "1"}) == "rejected"
    lab.submit(lab.task("unread", {"bad": "2"}))
    news = lab.switches / "news"
    [line] = eventually(lambda: news.exists() and news.read_text()).splitlines()
    assert json.loads(line).items() >= {"event": "rejected", "task": "unread"}.items()


def test_a_tasks_conversation_is_refused_outside_it_even_without_a_daemon(served):
    fire(served, "SessionStart", served.task("one"), session_id="its")
    served.crash()

    def status(session, command):
        env = {"CLAUDE_CODE_SESSION_ID": session}
        call = {"session_id": session, "tool_name": "Bash", "tool_input": {"command": command}}
        return fire(served, "PreToolUse", served.repo, env, **call).returncode

    assert [status("its", each) for each in ("make", "cd x && make", "cd x")] == [2, 2, 0]
    assert status("other", "make") == status("", "make") == 0


def test_a_subagent_of_a_task_gets_its_worktree_after_a_slow_restart(served):
    parent = served.task("parent")
    served.crash()
    with ThreadPoolExecutor() as pool:
        created = pool.submit(fire, served, "WorktreeCreate", parent, name="agent-1")
        time.sleep(RESTART_SECONDS + 1)
        served.serve()
    assert created.result().returncode == 0
