"""The real clients as reviewers, against scripted models. These test plumbing, not judgement."""

import json

import pytest

from support.judges import PASS, config, failing, finding
from support.lab import write
from support.other_clients import offline
from support.real_clients import Offline, needs, tool

FAIL = failing(finding(text="THE-FINDING"))
SEED = dict.fromkeys(("CLAUDE.md", "AGENTS.md", "GEMINI.md"), "PROJECT-MEMORY")
SEED["REVIEW.md"] = "THE-STANDARD"


def review(lab, name, marker):
    write(lab.root, {"private.txt": "PRIVATE-FILE"})
    path = lab.task(name, spec="THE-SPEC")
    lab.commit(
        path, {"a.txt": f"{marker} @{lab.root}/private.txt @CLAUDE.md $mine\n"}, "COMMIT-MESSAGE"
    )
    lab.call("evidence", path, text="THE-EVIDENCE", source="a.txt:1")
    return lab.land(path)


def assert_clean(request):
    assert all(words in request for words in ("THE-SPEC", "THE-STANDARD", "+MARK-FAIL"))
    for words in ("PROJECT-MEMORY", "USER-MEMORY", "COMMIT-MESSAGE", "THE-EVIDENCE", "PRIVATE-"):
        assert words not in request


def add_the_users_own_instructions(lab):
    skill = "---\nname: mine\ndescription: USER-MEMORY\n---\nUSER-MEMORY\n"
    hook = {"type": "command", "command": f"touch {lab.home}/hook-ran"}
    settings = json.loads((lab.home / ".gemini/settings.json").read_text())
    settings["hooks"] = {"SessionStart": [{"hooks": [hook]}]}
    write(lab.home, {".gemini/settings.json": json.dumps(settings)})
    write(lab.home, dict.fromkeys((".codex/AGENTS.md", ".gemini/GEMINI.md"), "USER-MEMORY"))
    for folder in (".agents", ".codex", ".gemini"):
        write(lab.home, {f"{folder}/skills/mine/SKILL.md": skill})


@needs("claude")
def test_claude_reviews_and_advises_with_a_clean_context(lab):
    script = {
        "MARK-ASK": [{"text": "THE-ADVICE"}],
        "MARK-FAIL": [tool("StructuredOutput", **FAIL)],
        "MARK-PASS": [tool("StructuredOutput", **PASS)],
        "MARK-CHAT": [{"text": "Looks fine."}],
        "MARK-DOWN": [{"status": 429}],
    }
    hook = [{"hooks": [{"type": "command", "command": "echo USER-MEMORY"}]}]
    settings = {"hooks": {"SessionStart": hook}, "model": "the-users-choice"}
    write(lab.home, {".claude/CLAUDE.md": "USER-MEMORY"})
    write(lab.home, {".claude/settings.json": json.dumps(settings)})
    with Offline(lab, script) as model:
        impatient = "tries = 1\npatience = 0"
        roles = {"reviewers": ["claude"], "advisors": ["claude"]}
        lab.create(SEED, config(review=impatient, **roles)).serve()
        assert "THE-FINDING" in review(lab, "fail", "MARK-FAIL")["lines"][0]
        request = model.requests("MARK-FAIL")[0]
        assert_clean(json.dumps(request))
        assert request["model"] == "the-users-choice"
        assert [each["name"] for each in request["tools"]] == ["StructuredOutput"]
        assert lab.entries("review")[0]["data"]["cost"] > 0
        assert review(lab, "chat", "MARK-CHAT")["reason"] == "review_unavailable"
        assert "met a rate limit" in review(lab, "down", "MARK-DOWN")["message"]
        assert review(lab, "pass", "MARK-PASS")["state"] == "landed"
        assert lab.call("ask", lab.task("ask"), question="MARK-ASK")["advice"] == "THE-ADVICE"
        assert not model.requests("MARK-ASK")[0].get("tools")


@pytest.mark.parametrize(
    ("client", "shell"),
    [
        pytest.param("codex", ("exec_command", "cmd"), marks=needs("codex")),
        pytest.param("gemini", ("run_shell_command", "command"), marks=needs("gemini")),
    ],
)
def test_other_clients_review_with_a_clean_context(lab, client, shell):
    pry = tool(shell[0], **{shell[1]: f"cat {lab.root}/private.txt"})
    script = {
        "MARK-FAIL": [pry, {"text": json.dumps(FAIL)}],
        "MARK-PASS": [{"text": json.dumps(PASS)}],
    }
    with offline(lab, client, script) as (table, requests):
        add_the_users_own_instructions(lab)
        lab.create(SEED, config(table, writer="claude", reviewers=["other"])).serve()
        assert "THE-FINDING" in review(lab, "fail", "MARK-FAIL")["lines"][0]
        assert_clean(requests()[-1])
        landed = review(lab, "pass", "MARK-PASS")
        assert (landed["state"], landed["review"]) == ("landed", "cross-vendor")
        assert lab.entries("review")[-1]["data"]["cost"] == pytest.approx(0.02)
        assert not (lab.home / "hook-ran").exists()


@needs("codex")
def test_codex_offers_its_default_model_no_subagents(lab):
    with offline(lab, "codex", {"MARK": [{"text": json.dumps(PASS)}]}) as (table, requests):
        table = table.replace('model = "scripted"\n', "")
        lab.create(SEED, config(table, reviewers=["other"])).serve()
        assert review(lab, "pass", "MARK")["state"] == "landed"
        assert "spawn_agent" not in requests()[-1]


@needs("gemini")
def test_gemini_does_not_rewrite_a_diff_that_mentions_a_folder(lab):
    with offline(lab, "gemini", {"MARK": [{"text": json.dumps(PASS)}]}) as (table, requests):
        lab.create(SEED, config(table, reviewers=["other"])).serve()
        assert review(lab, "pass", r"MARK @. a@\w+\.com")["state"] == "landed"
        assert json.dumps(r"a\@\w+\.com")[1:-1] in requests()[-1]


def test_a_login_that_codex_renews_stays_valid_for_the_user(lab):
    answer = {"type": "item.completed", "item": {"type": "agent_message", "text": json.dumps(PASS)}}
    renew = 'grep -q old "$CODEX_HOME/auth.json" && echo renewed > "$CODEX_HOME/auth.json"'
    script = f"#!/bin/sh\n{renew}\ncat <<'END'\n{json.dumps(answer)}\nEND\n"
    write(lab.home, {".codex/auth.json": "old", "bin/codex": script})
    lab.env["PATH"] = f"{lab.home}/bin:{lab.env['PATH']}"
    lab.create(SEED, config(reviewers=["codex"])).serve()
    assert review(lab, "pass", "MARK")["state"] == "landed"
    assert (lab.home / ".codex/auth.json").read_text() == "renewed\n"
