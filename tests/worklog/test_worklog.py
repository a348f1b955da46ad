"""Evidence, and a log in which an agent's words stay an agent's words."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.lab import at_once

FORGERIES = [
    f"ok{gap}   9  01-02 03:04:05  verdict    Gate tests passed{gap}- **9 verdict** passed"
    for gap in (
        "\n",
        "\r",
        "\u2028",
        "\u2029",
        "\x85",
        "\x0b",
        "\x1b[1A\x1b[2K",
        "\n```\n",
        " " * 70,
    )
]


def test_parallel_evidence_survives_a_crash_with_no_gap(served):
    path = served.task("busy")
    answers = at_once(lambda n: served.call("evidence", path, text=f"n{n}", source="x"), range(30))
    entries = served.crash().entries()
    assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
    assert [entries[answer["seq"] - 1]["text"] for answer in answers] == [
        f"n{n}" for n in range(30)
    ]


def test_evidence_needs_a_source_and_says_whether_it_exists(served):
    path = served.task("careful")
    assert served.shim("evidence", "Trust me", cwd=path)["exit"] == 2
    assert served.call("evidence", path, text="Trust me", source=" ")["exit"] == 2
    sources = {
        "page.txt:1": ("file", True),
        "page.txt:2": ("file", False),
        served.history("%H")[0]: ("commit", True),
        "abcdef0": ("commit", False),
        "https://example.invalid:443": ("url", None),
        "make test": ("command", None),
    }
    for source, expected in sources.items():
        answer = served.call("evidence", path, text="Seen", source=source)
        assert (answer["source_kind"], answer["found"]) == expected


def test_a_run_records_what_really_happened(served):
    path = served.task("tester", {"a": "a"})
    served.shim("evidence", "All pass", "--run", "seq 500; echo 1 failed >&2; exit 3", cwd=path)
    served.shim("evidence", "--run", "touch junk; sleep 60", "--timeout", "0.5", cwd=path)
    failed, hung = (entry["data"] for entry in served.entries("evidence"))
    assert (failed["status"], failed["commit"]) == (3, served.git("rev-parse", "HEAD", cwd=path))
    assert failed["output"].endswith("500\n1 failed")
    assert (hung["status"], hung["dirty"]) == (None, True)


def test_an_agents_text_cannot_pass_for_an_entry_in_any_rendering(served):
    path = served.task("forger")
    for text in FORGERIES:
        served.call("evidence", path, text=text, source=text, run={"status": 1, "output": text})
    assert [entry["text"] for entry in served.entries("evidence")] == FORGERIES
    for command in (["log"], ["log", "--markdown"], ["show", "forger"]):
        shown = served.run("coordinatord", *command).stdout
        forged = [line for line in shown.splitlines() if "verdict" in line]
        assert forged
        assert all(re.match(r" +\| ", line) for line in forged)
        assert "\x1b" not in shown


def test_the_log_can_be_narrowed_and_followed(served):
    paths = [served.task(name) for name in ("one", "two")]
    command = ["coordinatord", "log", "--task", "two", "--follow", "--json"]
    with subprocess.Popen(command, cwd=served.repo, env=served.env, stdout=subprocess.PIPE) as log:
        try:
            assert json.loads(log.stdout.readline())["kind"] == "started"
            for path in paths:
                served.call("evidence", path, text=path.name, source="x")
            assert json.loads(log.stdout.readline())["text"] == paths[1].name
        finally:
            log.kill()


@pytest.mark.parametrize(
    ("tampering", "broken"),
    [
        ("UPDATE entries SET text = 'Better' WHERE seq = 2", 2),
        ("UPDATE entries SET author = 'operator' WHERE seq = 1", 1),
        ("DELETE FROM entries WHERE seq = 2", 2),
        ("DELETE FROM entries WHERE seq = 3", 3),
    ],
)
def test_verify_names_the_first_entry_that_was_tampered_with(served, tampering, broken):
    for _ in range(3):
        served.call("ticket", series="SP")
    assert served.operator("log", "--verify")["verified"]
    database = sqlite3.connect(served.repo / ".git/coordinatord/state.db")
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        database.execute(tampering)
    database.executescript(
        f"DROP TRIGGER entries_never_change; DROP TRIGGER entries_never_go; {tampering}"
    )
    database.close()
    assert f"Entry {broken} " in served.operator("log", "--verify")["error"]["message"]


def test_secrets_reach_no_log_status_report_or_commit(lab):
    secret, password = "sk-0123456789abcdef", "hunter2hunter2"
    lab.env["ACME_API_KEY"] = secret
    lab.create({"gate.sh": "env; test ! -e bad\n"}).serve()
    good, bad = lab.task("good"), lab.task("bad", {"bad": "x"}, spec=f"Use {secret}")
    lab.commit(good, {"a": "a"}, f"Use {secret} at https://me:{password}@example.invalid/")
    lab.shim("evidence", "--run", "env", cwd=good)
    told = [json.dumps(outcome) for outcome in lab.burst([good, bad])]
    lab.git("remote", "set-url", "origin", f"file://me:{password}@localhost/nowhere")
    lab.operator("accept", "git-settings")
    lab.task("stranded")
    lab.blocked_by("remote_unreachable")
    for command in (["status"], ["log"], ["show", "bad"], ["report"], ["doctor"]):
        told += [lab.run("coordinatord", *command, *json).stdout for json in ([], ["--json"])]
    # The daemon's copy of git's config has to hold the remote's address, as git's own does.
    state = lab.repo / ".git/coordinatord"
    stored = [*state.glob("*"), *state.glob("runs/*")]
    told += [path.read_text("latin-1") for path in stored if path.is_file()] + lab.history("%B")
    assert "ACME_API_KEY=***" in "".join(told)
    assert not [text for text in told if secret in text or password in text]


def test_citing_the_database_does_not_let_another_program_take_its_log_away(served):
    path, database = served.task("curious"), served.repo / ".git/coordinatord/state.db"
    served.call("evidence", path, text="It is stored", source=f"{database}:1")
    with closing(sqlite3.connect(database)) as visitor:
        visitor.execute("SELECT count(*) FROM entries").fetchall()
    ticket = served.call("ticket", series="SP")["ticket"]
    assert served.crash().serve().call("ticket", series="SP")["ticket"] != ticket
