"""Plans run by the real clients, against scripted models."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.judges import config
from support.lab import eventually, write
from support.other_clients import offline
from support.real_clients import Offline, bash, needs, tool

SPOIL = "touch bad good && git add -A && git commit -qm Spoil"
MEND = "git rm -q bad && git commit -qm Mend"
DONE = {"text": "Done."}


def run(lab, **tasks):
    entry = '[[task]]\nname = "{0}"\nspec = "MARK-{0}"\ndone_when = "It is"\n{1}\n'
    write(lab.root, {"plan.toml": "".join(entry.format(*task) for task in tasks.items())})
    return {row["name"]: row for row in lab.operator("run", "../plan.toml")["tasks"]}


@needs("claude")
def test_claude_is_resumed_with_the_failure_and_stopped_in_a_loop(lab):
    note = tool("mcp__coordinatord__evidence", text="A-FACT", source="good")
    script = {
        # The second reply answers the hook's reminder to submit.
        "MARK-first": [bash(SPOIL), note, DONE, DONE, bash(MEND), DONE],
        "MARK-second": [bash("cp good copy && git add -A && git commit -qm Copy"), DONE],
        "MARK-loop": [bash("ls")] * 30,
    }
    with Offline(lab, script) as model:
        lab.create(config=config(writer="claude")).serve()
        rows = run(lab, first="", second='after = ["first"]', loop="")
        assert [row["outcome"] for row in rows.values()] == ["landed", "landed", "failed"]
        assert {"good", "copy"} <= set(lab.files()) and rows["loop"]["reason"] == "writer_loop"
        assert "bad is broken" in model.heard("MARK-first")
        assert "A-FACT" in model.heard("MARK-second")
        each = rows["second"]["cost"] / len(model.requests("MARK-second"))
        assert rows["first"]["attempts"] == 2
        assert rows["first"]["cost"] == pytest.approx(each * len(model.requests("MARK-first")))


@needs("claude")
def test_claude_waits_out_a_failing_server_without_using_an_attempt(lab):
    with Offline(lab, {"MARK-t": [{"status": 503}]}) as model, ThreadPoolExecutor(1) as thread:
        lab.create(config=config(writer="claude")).serve()
        running = thread.submit(run, lab, t="limits = {attempts = 1}")
        eventually(lambda: len(lab.entries("writer")) == 2)
        model.play({"MARK-t": [bash("touch good && git add -A && git commit -qm Good")]})
        row = running.result()["t"]
    assert (row["outcome"], row["attempts"]) == ("landed", 1), row
    assert lab.entries("writer")[0]["data"]["stop"] == "outage"


@pytest.mark.parametrize(
    ("client", "name", "key"),
    [
        pytest.param("codex", "exec_command", "cmd", marks=needs("codex")),
        pytest.param("gemini", "run_shell_command", "command", marks=needs("gemini")),
    ],
)
def test_other_clients_are_resumed_with_the_failure(lab, client, name, key):
    script = {"MARK-t": [tool(name, **{key: SPOIL}), DONE, tool(name, **{key: MEND}), DONE]}
    with offline(lab, client, script) as (table, requests):
        lab.create(config=config(table, writer="other")).serve()
        row = run(lab, t="")["t"]
        assert (row["outcome"], row["attempts"]) == ("landed", 2), row
        assert "bad is broken" in requests()[-1] and "good" in lab.files()
        assert row["cost"] == pytest.approx(0.02 * len(requests()))
