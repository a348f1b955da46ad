"""What release 0.1.0 left unfinished carries on under today's code.

The state is made by the released commit itself, taken from this project's history.
"""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from coordinatord.store.database import SCHEMA_VERSION

from support.lab import CONFIG, article, eventually, is_alive, write

RELEASE = "72335d5"
PROJECT = Path(__file__).parents[2]
SETTINGS = CONFIG + '[queue]\nprotected = ["policy.txt"]\n'


@pytest.fixture(scope="module")
def released_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", PROJECT, "archive", RELEASE, "agents_shim", "coordinatord"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the project lacks the released commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def old(lab, released_code):
    """A lab whose daemon, shim and hooks are those of the release, until `upgrade()`."""
    lab.create(config=SETTINGS)
    lab.env["PYTHONPATH"] = str(released_code)
    lab.start()
    assert format_version(lab) == 1
    return lab


def format_version(lab):
    uri = (lab.repo / ".git/coordinatord/state.db").as_uri()
    with closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def upgrade(lab):
    """Do as the changelog says: install the new version, then stop and start the daemon."""
    del lab.env["PYTHONPATH"]
    if is_alive(lab.pid):
        assert lab.operator("stop")["exit"] == 0
        eventually(lambda: not is_alive(lab.pid))
    lab.start()
    assert format_version(lab) == SCHEMA_VERSION


def start(lab, name, files, *options):
    path = Path(lab.shim("start", name, *options)["path"])
    if files:
        lab.commit(path, files, f"Work on {name}")
    return path


def submit(lab, path):
    return lab.shim("submit", "--wait", "--timeout", "60", cwd=path)


def wait(lab, path):
    return lab.shim("wait", "--timeout", "60", cwd=path)


def test_landed_queued_held_and_unfinished_tasks_carry_on(old):
    lab = old
    landed = start(lab, "landed", article("ants"))
    assert submit(lab, landed)["tickets"] == ["SP-152"]
    held = start(lab, "held", {"policy.txt": "new rules\n"})
    assert submit(lab, held)["state"] == "held"
    rejected = start(lab, "rejected", {"bad": "broken\n"})
    assert submit(lab, rejected)["reason"] == "gate_failed"
    unfinished = start(lab, "unfinished", None, "--ticket", "SP", "--spec", "Write about cats")
    write(unfinished, article("cats", "SP-153"))
    abandoned = start(lab, "abandoned", {"sketch.txt": "half an idea\n"})
    lab.operator("pause")
    queued = start(lab, "queued", article("bees"))
    assert lab.shim("submit", cwd=queued)["state"] == "queued"
    log_before = lab.entries()

    upgrade(lab)

    assert lab.queue()["state"] == "paused"
    lab.operator("resume")
    assert wait(lab, queued)["tickets"] == ["SP-154"]

    assert wait(lab, held)["state"] == "held"
    assert lab.operator("approve", "held")["exit"] == 0
    assert wait(lab, held)["state"] == "landed"

    assert wait(lab, rejected)["reason"] == "gate_failed"
    lab.commit(rejected, {"bad": None, "good": "repaired\n"})
    assert submit(lab, rejected)["state"] == "landed"

    status = lab.shim("status", cwd=unfinished)
    assert (status["spec"], status["reserved"]) == ("Write about cats", ["SP-153"])
    lab.commit(unfinished, {})
    assert submit(lab, unfinished)["tickets"] == ["SP-153"]

    # An edit of a draft that the release numbered still goes to the numbered article.
    [(draft, text)] = article("ants").items()
    lab.commit(landed, {draft: f"{text}They dig.\n"})
    assert submit(lab, landed)["state"] == "landed"
    assert lab.read("posts/sp-152-ants.md").endswith(b"They dig.\n")

    assert lab.files("posts") == [
        "posts/sp-152-ants.md",
        "posts/sp-153-cats.md",
        "posts/sp-154-bees.md",
    ]
    assert {"policy.txt", "good"} <= set(lab.files())
    assert lab.tip_passed()
    assert lab.shim("ticket", "SP")["ticket"] == "SP-155"

    for name in ("landed", "held", "rejected", "unfinished", "queued"):
        assert lab.shim("finish", name)["exit"] == 0
    assert not any(path.exists() for path in (landed, held, rejected, unfinished, queued))
    assert lab.shim("finish", "abandoned")["exit"] == 1
    saved = lab.shim("finish", "abandoned", "--force")["saved"]
    assert lab.git("show", f"{saved}:sketch.txt") == "half an idea"
    assert not abandoned.exists()

    hashes = [entry["hash"] for entry in log_before]
    assert [entry["hash"] for entry in lab.entries()][: len(hashes)] == hashes
    assert lab.operator("log", "--verify")["exit"] == 0


def test_work_that_was_being_gated_when_the_release_was_killed_lands(old):
    lab = old
    lab.switch("hold")
    path = start(lab, "gating", article("ants"))
    lab.shim("submit", cwd=path)
    eventually(lab.gate_runs)
    lab.crash().switch("hold", False)

    upgrade(lab)

    assert wait(lab, path)["tickets"] == ["SP-152"]
    assert lab.tip_passed()


def test_an_approval_given_to_the_release_still_counts(old):
    lab = old
    path = start(lab, "held", {"policy.txt": "new rules\n"})
    assert submit(lab, path)["state"] == "held"
    lab.operator("pause")
    assert lab.operator("approve", "held")["exit"] == 0

    upgrade(lab)

    lab.operator("resume")
    assert wait(lab, path)["state"] == "landed"


def test_the_hooks_that_the_release_installed_still_run_and_guard(old):
    lab = old
    assert lab.operator("connect", "claude")["exit"] == 0
    installed = json.loads((lab.repo / ".claude/settings.local.json").read_text())["hooks"]

    def fire(hook, folder, **fields):
        """Run the installed command as Claude Code does."""
        [group] = installed[hook]
        assert re.search(group.get("matcher", ""), fields.get("tool_name", ""))
        event = {"hook_event_name": hook, "cwd": str(folder), **fields}
        command = group["hooks"][0]["command"]
        env = {"CLAUDE_PROJECT_DIR": str(folder)}
        return lab.run("sh", "-c", command, cwd=folder, stdin=json.dumps(event), env=env)

    def before_tool(tool, **arguments):
        return fire("PreToolUse", path, tool_name=tool, tool_input=arguments)

    path = Path(fire("WorktreeCreate", lab.repo, name="intro").stdout.strip())
    lab.commit(path, {"intro.txt": "hello\n"})

    upgrade(lab)

    assert fire("WorktreeCreate", lab.repo, name="intro").stdout.strip() == str(path)
    briefing = fire("SessionStart", path, transcript_path=str(lab.root / "transcript.jsonl"))
    assert "intro" in json.loads(briefing.stdout)["hookSpecificOutput"]["additionalContext"]

    allowed = before_tool("Bash", command="git status")
    assert allowed.returncode == 0
    assert "not guarding" not in allowed.stdout
    push = before_tool("Bash", command="git push origin HEAD:main")
    assert (push.returncode, "agents-shim submit" in push.stderr) == (2, True)
    assert before_tool("Write", file_path=str(lab.repo / "page.txt")).returncode == 2
    assert "does not let tasks push" in lab.run("git", "push", "origin", "HEAD", cwd=path).stderr

    assert json.loads(fire("Stop", path, stop_hook_active=False).stdout)["decision"] == "block"
    assert submit(lab, path)["state"] == "landed"
