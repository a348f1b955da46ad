"""An agent that waits for a person."""

import json
import subprocess
import sys

import pytest

from coordinatord.cli.claude_settings import hook_settings

from support.lab import CONFIG, eventually
from support.real_clients import Offline, bash, needs, tool

NOTIFYING = CONFIG + "[notify]\nrun = 'cat >> \"$SWITCHES/news\"'\n"
MAKE = {"tool_name": "Bash", "tool_input": {"command": "make 'all'\nmake install"}}


def fire(lab, name, cwd, env=None, **fields):
    event = {"hook_event_name": name, "cwd": str(cwd), "session_id": "s"} | fields
    groups = hook_settings(lab.repo / ".git/coordinatord")["hooks"][name]
    command = groups[-1 if name == "PostToolUse" else 0]["hooks"][0]["command"]
    env = {"CLAUDE_CODE_SESSION_ID": "s"} | (env or {})
    done = lab.run("sh", "-c", command, cwd=cwd, stdin=json.dumps(event), env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def waits(lab):
    return [item for item in lab.call("status")["attention"] if item["kind"] == "waiting"]


def news(lab):
    file = lab.switches / "news"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def test_a_prompt_is_shown_until_its_agent_goes_on_and_is_announced_once(lab):
    path = lab.create(config=NOTIFYING).serve().task("stuck")
    fire(lab, "PermissionRequest", path, {"CLAUDE_CODE_SESSION_ATTENDED": "0"}, **MAKE)
    assert not waits(lab)
    fire(lab, "PermissionRequest", path, {"TMUX": "/t/default,1,0", "TMUX_PANE": "%7"}, **MAKE)
    for _ in range(2):
        fire(lab, "Notification", path, notification_type="permission_prompt", message="Needed")
    [told] = eventually(lambda: news(lab))
    fire(lab, "PostToolUse", path, agent_id="helper", **MAKE)
    [item] = waits(lab.crash().serve())
    assert item["text"] == "Its agent waits for permission: Bash: make 'all' make install"
    assert item["command"] == "tmux switch-client -t %7 || tmux attach -t %7"
    assert (told["event"], told["task"], told["message"]) == ("waiting", "stuck", item["text"])
    fire(lab, "PostToolUse", path, **MAKE)
    assert not waits(lab) and len(lab.entries("waiting")) == 1
    assert not list((lab.repo / ".git/coordinatord/waiting").iterdir())


def test_a_pane_is_named_with_its_server_unless_that_is_the_default_one(served):
    tmux = {"TMUX": "/t/my agents,1,0", "TMUX_PANE": "%7"}
    fire(served, "PermissionRequest", served.task("stuck"), tmux, **MAKE)
    assert waits(served)[0]["command"].startswith("tmux -S '/t/my agents' switch-client -t %7")


def test_an_idle_agent_needs_the_operator_only_while_its_work_is_not_handed_in(served):
    path, asks = served.task("idle"), {"last_assistant_message": "I see two.\nWhich title?"}
    fire(served, "Stop", path, stop_hook_active=False, **asks)
    fire(served, "Notification", path, notification_type="idle_prompt", message="Waiting")
    assert waits(served)[0]["text"].endswith("Which title?")
    fire(served, "UserPromptSubmit", path)
    assert not waits(served)
    served.commit(path, {"a": "a"})
    served.land(path)
    fire(served, "Stop", path, stop_hook_active=False, **asks)
    fire(served, "Notification", path, notification_type="idle_prompt", message="Waiting")
    assert not waits(served)


def test_a_command_that_was_allowed_and_is_running_is_no_wait(served):
    path, command = served.task("busy"), "read line; echo 'done'"
    client = f"import subprocess; input(); subprocess.run(['sh', '-c', {command!r}])"
    with subprocess.Popen([sys.executable, "-c", client], stdin=subprocess.PIPE) as process:
        served.call("attach", path, pid=process.pid)
        fire(served, "PermissionRequest", path, tool_name="Bash", tool_input={"command": command})
        assert f"pid {process.pid}" in waits(served)[0]["command"]
        process.stdin.write(b"allowed\n")
        process.stdin.flush()
        eventually(lambda: not waits(served))


QUESTION = {
    "question": "Which title?",
    "header": "Title",
    "multiSelect": False,
    "options": [{"label": name, "description": name} for name in ("Old", "New")],
}


@needs("claude")
@pytest.mark.parametrize(
    ("turn", "said"),
    [
        (bash("make install"), "permission: Bash: make install"),
        (tool("AskUserQuestion", questions=[QUESTION]), "an answer: Which title?"),
    ],
    ids=["permission", "question"],
)
def test_the_real_clients_prompt_is_shown_and_announced(lab, turn, said):
    with Offline(lab, {"MARKER": [turn, {"text": "Done."}]}) as offline:
        lab.env["CLAUDE_CONFIG_DIR"] = str(lab.home / ".claude")
        lab.create(config=NOTIFYING).serve().operator("connect", "claude")
        with offline.claude_in_terminal("MARKER", "--worktree", "stuck"):
            assert eventually(lambda: news(lab))[0]["message"].endswith(said)
            assert waits(lab)[0]["task"] == "stuck"
        eventually(lambda: not waits(lab))
