"""Pushing: outages, rivals, refusals, lost replies, and the operator's own checkout."""

import pytest

from support.lab import CONFIG, eventually, write

LOCAL = CONFIG.replace('"origin"', '""')
NO_SECRETS = 'if git cat-file -e "$new:secret" 2>/dev/null; then echo no secrets >&2; exit 1; fi'
POLICIES = {
    "update": f"new=$3; {NO_SECRETS}",
    "pre-receive": f"while read old new ref; do {NO_SECRETS}; "
    'test $ref = refs/heads/main || { echo "main only"; exit 1; }; done',
    "pre-push": f"while read from new ref old; do {NO_SECRETS}; done",
}


def hooks_home(lab, hook):
    return lab.repo / ".git" if hook == "pre-push" else lab.remote


def test_an_outage_blocks_notifies_and_then_resumes(served):
    served.configure(CONFIG + "[notify]\nrun = 'cat >> \"$SWITCHES/news\"'\n")
    path = served.task("patient", {"a": "a"})
    away = served.remote.rename(served.root / "away")
    served.submit(path)
    served.blocked_by("remote_unreachable")
    assert '"event":"blocked"' in eventually(lambda: served.gate_runs("news"))[0]
    served.crash().serve().task("started-offline")
    away.rename(served.remote)
    assert served.wait(path)["state"] == "landed"
    eventually(lambda: served.queue()["state"] == "running")


def test_an_outside_push_during_the_gate_is_kept_and_the_result_retested(served):
    served.switch("hold")
    path = served.submit(served.task("salt", {"salt": "x"}))
    eventually(served.gate_runs)
    served.push_from_outside({"water": "x"})
    served.switch("hold", False)
    assert served.wait(path)["reason"] == "gate_failed"
    assert "salt" not in served.files()


def test_a_target_that_never_stands_still_blocks_and_is_still_tried(lab):
    rival = f'git -C "{lab.root}/elsewhere"'
    script = f'test -e "$SWITCHES/calm" || {{ date +%N$$ > "{lab.root}/elsewhere/n"; '
    script += f"{rival} add n; {rival} commit -qm n; {rival} push -q; }}"
    lab.create({"gate.sh": script}).clone()
    path = lab.serve().submit(lab.task("slow", {"a": "a"}))
    lab.blocked_by("target_busy")
    lab.switch("calm")
    assert lab.wait(path)["state"] == "landed"


@pytest.mark.parametrize("way_out", ["restore", "accept"])
def test_a_rewound_target_blocks_and_removed_commits_are_never_pushed_back(served, way_out):
    served.landed("regretted", {"regret": "x"})
    before, path = served.history("%H")[0], served.task("next", {"a": "a"})
    served.git("update-ref", "refs/heads/main", "main~", cwd=served.remote)
    served.submit(path)
    served.blocked_by("target_rewound")
    served.crash().serve().blocked_by("target_rewound")
    assert served.history() == ["Begin"]
    if way_out == "restore":
        served.git("update-ref", "refs/heads/main", before, cwd=served.remote)
    else:
        served.operator("resume")
    assert served.wait(path)["state"] == "landed"
    assert ("regret" in served.files()) == (way_out == "restore")


@pytest.mark.parametrize("hook", POLICIES)
def test_a_refused_push_is_charged_to_the_submission_that_causes_it(served, hook):
    served.hook(hook, POLICIES[hook], hooks_home(served, hook))
    outcomes = served.burst([served.task(name, {name: "x"}) for name in ("a", "secret", "b")])
    assert [outcome["reason"] for outcome in outcomes] == [None, "push_refused", None]
    assert "no secrets" in outcomes[1]["output"]
    assert served.land(served.task("alone", {"secret": "y"}))["reason"] == "push_refused"
    assert served.git("for-each-ref", "--format=%(refname)", cwd=served.remote) == "refs/heads/main"
    assert len(served.history()) == 3


@pytest.mark.parametrize("hook", POLICIES)
def test_a_refusal_of_everything_blocks_and_blames_nobody(served, hook):
    home = hooks_home(served, hook)
    served.hook(hook, 'echo "main is protected (request $$)" >&2; exit 1', home)
    paths = [served.submit(served.task(name, {name: "x"})) for name in "ab"]
    assert "pull-request" in served.blocked_by("push_forbidden")["next"]
    (home / "hooks" / hook).unlink()
    assert [served.wait(path)["state"] for path in paths] == ["landed", "landed"]


def test_a_push_whose_reply_is_lost_lands_once(served):
    served.hook("reference-transaction", 'test "$1" != committed || kill -9 $PPID')
    outcome = served.land(served.task("once", {"posts/sp-pending-a.md": "a"}))
    assert (outcome["state"], outcome["tickets"]) == ("landed", ["SP-152"])
    assert len(served.history()) == 2


def test_a_push_that_outlives_its_daemon_lands_once_and_keeps_its_number(served):
    wait = 'touch "$SWITCHES/pushing"; while test -e "$SWITCHES/slow"; do sleep 0.02; done'
    served.hook("pre-receive", wait)
    served.switch("slow")
    path = served.submit(served.task("once", {"posts/sp-pending-a.md": "a"}))
    eventually((served.switches / "pushing").exists)
    assert served.call("cancel", name="once")["error"]["code"] == "being_pushed"
    served.crash().serve()
    assert served.call("ticket", series="SP")["ticket"] == "SP-153"
    assert served.call("cancel", name="once")["error"]["code"] == "being_pushed"
    served.switch("slow", False)
    assert served.wait(path)["tickets"] == ["SP-152"]
    assert len(served.history()) == 2


def test_the_operators_checkout_follows_and_keeps_unrelated_edits(served):
    write(served.repo, {"page.txt": "my draft"})
    served.landed("news", {"a": "a"})
    eventually((served.repo / "a").exists)
    assert eventually(lambda: served.git("status", "--porcelain") == " M page.txt")


@pytest.mark.parametrize("name", ["page.txt", ".env", "untracked"])
def test_the_operators_checkout_is_left_alone_if_anything_would_be_lost(served, name):
    served.git("config", "merge.autoStash", "true")
    write(served.repo, {name: "mine"})
    path, head = served.task("theirs"), served.git("rev-parse", "HEAD")
    write(path, {name: "theirs"})
    served.git("add", "--force", name, cwd=path)
    served.commit(path, {})
    assert served.land(path)["state"] == "landed"
    assert name in eventually(lambda: served.call("status")["attention"])[0]["text"]
    assert ((served.repo / name).read_text(), served.git("rev-parse", "HEAD")) == ("mine", head)
    served.git("reset", "-q", "--hard", "origin/main")
    assert served.call("status")["attention"] == []


def test_an_operator_on_another_branch_stays_there(served):
    served.git("switch", "-qc", "experiment")
    served.landed("news", {"a": "a"})
    eventually(lambda: served.git("rev-parse", "main") == served.history("%H")[0])
    assert served.git("log", "--format=%s") == "Begin"


def test_with_no_remote_work_lands_on_the_local_branch_with_its_files(lab):
    lab.create(config=LOCAL, remote=False).serve().landed("first", {"a": "a"})
    assert ((lab.repo / "a").read_text(), lab.git("status", "--porcelain")) == ("a", "")
    lab.commit(lab.repo, {"by-hand": "x"})
    lab.git("switch", "-qc", "experiment")
    lab.landed("second", {"b": "b"})
    assert {"a", "b", "by-hand"} <= set(lab.files())
    assert lab.tip_passed()


def test_a_local_landing_waits_rather_than_overwrite_an_edit(lab):
    path = lab.create(config=LOCAL, remote=False).serve().task("t", {"page.txt": "theirs"})
    write(lab.repo, {"page.txt": "mine"})
    lab.submit(path)
    assert "page.txt" in lab.blocked_by("checkout_in_the_way")["reason"]
    assert (lab.repo / "page.txt").read_text() == "mine"
    lab.git("checkout", "page.txt")
    assert lab.wait(path)["state"] == "landed"


def test_a_bare_clone_with_worktrees_keeps_its_main_worktree(lab):
    lab.create()
    lab.git("clone", "-q", "--bare", lab.remote, "bare.git", cwd=lab.root)
    lab.git("worktree", "add", "-q", "../main", "main", cwd=lab.root / "bare.git")
    lab.repo = lab.root / "main"
    assert lab.call("finish", lab.serve().landed("t", {"a": "a"}))["exit"] == 0
    eventually((lab.repo / "a").exists)


def test_a_hook_that_quotes_each_commit_while_refusing_all_blames_nobody(served):
    served.hook(
        "pre-receive", 'read old new ref; echo "frozen: $(git log -1 --format=%s $new)"; false'
    )
    paths = [served.submit(served.task(name, {name: "x"})) for name in ("one", "two")]
    served.blocked_by("push_forbidden")
    (served.remote / "hooks/pre-receive").unlink()
    assert [served.wait(path)["state"] for path in paths] == ["landed", "landed"]


def test_a_refusal_that_cannot_be_probed_is_charged_once_another_push_succeeds(served):
    unwanted = 'test $ref != refs/heads/main || git cat-file -e "$new:secret" 2>/dev/null'
    served.hook(
        "pre-receive", f"while read old new ref; do {{ {unwanted}; }} && exit 1; done; true"
    )
    outcomes = served.burst([served.task(name, {name: "x"}) for name in ("secret", "good")])
    assert [outcome["reason"] for outcome in outcomes] == ["push_refused", None]


def test_correcting_the_committer_is_enough_to_resume(served):
    served.hook("update", 'git log -1 --format=%ce "$3" | grep -q ^staff@ || ! echo Bad committer')
    path = served.submit(served.task("t", {"a": "a"}))
    served.blocked_by("push_forbidden")
    served.git("config", "user.email", "staff@example.invalid")
    assert served.wait(path)["state"] == "landed"


def test_a_tip_that_could_not_be_checked_is_announced(served):
    path = served.task("t")
    served.remote.rename(served.root / "away")
    assert "could not be checked" in served.call("sync", path)["message"]
    assert "could not be checked" in served.call("start", name="u")["lines"][0]
