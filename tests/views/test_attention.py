"""What needs the operator, and whether its commands work."""

import re
import sys

from coordinatord.views.terminal import clip

from support.lab import CONFIG, eventually, write


def attention(lab):
    return {item["task"] or item["kind"]: item for item in lab.call("status")["attention"]}


def leave(lab, name, script):
    """Act as an agent that runs a script and ends."""
    assert lab.run("agents-shim", "exec", name, "--", "sh", "-c", script).returncode == 0


def test_status_and_report_agree_and_the_operator_can_submit_stranded_work(lab):
    lab.create().serve_altered("import coordinatord.tasks.activity as a; a.FEW = 0")
    lab.land(lab.task("given up", {"bad": "x"}))
    lab.call("finish", name="given up", force=True)
    leave(lab, "it's left", "echo a > a && git add a && git commit -qm 'Add a'")
    leave(lab, "half", "echo b > b")
    report = lab.operator("report")
    assert report["attention"] == lab.call("status")["attention"]
    assert [each["task"] for each in report["attention"]] == ["it's left", "half"]
    assert [(each["later"], each["command"]) for each in report["failed"]] == [("finished", None)]
    assert "2 need you" in lab.run("coordinatord", "report", "--since", "0s").stdout
    for step in ("read", "command"):
        assert lab.run("sh", "-c", report["attention"][0][step]).returncode == 0
    eventually(lambda: "Add a" in lab.run("coordinatord", "status").stdout)
    assert list(attention(lab)) == ["half"]
    assert "half: Its agent has ended" in lab.crash().run("coordinatord", "report").stdout


def test_no_name_becomes_an_option_in_the_operators_command(served):
    assert served.call("start", name=" --force")["error"]["code"] == "bad_name"


def test_claude_is_resumed_in_the_tasks_worktree_also_without_the_hooks(served):
    write(served.root, {"bin/claude": "#!/bin/sh\necho ran >> notes\n"})
    served.env["PATH"] = f"{served.root}/bin:{served.env['PATH']}"
    served.run("agents-shim", "exec", "a draft", "--", "claude")
    served.run("sh", "-c", attention(served)["a draft"]["command"])
    assert (served.task("a draft") / "notes").read_text() == "ran\nran\n"


def test_held_work_says_that_it_is_not_gated_and_a_reason_that_nobody_hears_is_pointed_out(lab):
    lab.create(config=CONFIG + '[queue]\nprotected = ["*"]\n').serve().switch("hold")
    leave(lab, "left", "echo a > a && git add a && git commit -qm 'Add a' && agents-shim submit")
    assert eventually(lambda: attention(lab))["left"]["text"].endswith("have not run on it yet.")
    cancelled = lab.call("cancel", name="left", reason="Call it b")
    told = lab.run("sh", "-c", cancelled["next"], stdin="agents-shim status", env={"SHELL": "sh"})
    assert "Call it b" in told.stdout


def test_a_conflict_says_why_and_a_failed_repair_is_listed_once(served):
    path = served.task("late", {"page.txt": "mine\n"})
    served.landed("early", {"page.txt": "theirs\n"})
    why = "a line was edited or deleted."
    assert served.land(path)["lines"] == [f"The queue could not merge page.txt: {why}"]
    assert attention(served)["late"]["text"].endswith(f"in page.txt: {why}")
    served.call("sync", path)
    assert "git merge --continue" in served.call("task_status", path)["next"]
    served.call("plan_failure", name="late", stage="merge", message="It conflicts.\nNext: sync")
    [failure] = served.operator("report")["failed"]
    assert (failure["state"], failure["command"]) == (
        "failed",
        attention(served)["late"]["command"],
    )


def test_a_checkout_that_is_behind_is_explained_in_plain_words(served):
    write(served.repo, {"page.txt": "mine\n"})
    served.landed("one", {"page.txt": "theirs\n"})
    text = eventually(lambda: attention(served).get("behind"))["text"]
    assert text.endswith("Updating it would overwrite your uncommitted page.txt.")
    served.git("checkout", "page.txt")
    served.commit(served.repo, {"own": "x"})
    served.landed("two", {"two": "x"})
    item = eventually(lambda: "your own" in (now := attention(served)["behind"])["text"] and now)
    assert served.run("sh", "-c", item["command"]).returncode == 0 and not attention(served)


def test_gc_says_where_it_put_ignored_files(served):
    write(served.landed("done", {"a": "a"}), {".env": "A=1\n"})
    [line] = served.call("gc")["lines"]
    assert served.run("cat", f"{line.rpartition(' ')[2]}/.env").stdout == "A=1\n"


def test_a_screen_that_does_not_fit_says_how_much_is_missing(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    screen = "one\n" + "two" * 20 + "\nthree\nfour"
    assert clip(screen, 40, 5) == screen
    assert clip(screen, 40, 4).endswith("two\n… 2 more lines: coordinatord status")


def test_diff_uses_the_repositorys_pager_and_points_to_what_has_landed(served):
    served.git("config", "core.pager", "sed s/^/paged:/")
    path = served.task("one", {"a": "new\n"})
    in_terminal = "import pty; pty.spawn(['coordinatord', 'diff', 'one'])"
    assert re.search(r"paged:.*new", served.run(sys.executable, "-c", in_terminal).stdout)
    landed = f"git show {served.land(path)['commit'][:10]}"
    assert served.call("diff", name="one")["next"] == landed
    served.call("finish", name="one")
    assert served.call("diff", name="one")["error"]["next"] == landed
