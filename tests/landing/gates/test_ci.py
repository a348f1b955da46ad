"""CI as a gate, with a `checks` command that plays the CI."""

import pytest

from support.lab import GATE, SERIES, TARGET, article, eventually, write

FORGE = '[target.forge]\nchecks = "sh ../checks.sh"\n'
CI_GATE = '[[gate]]\nname = "ci"\nci = true\n'
CI = TARGET + FORGE + CI_GATE + SERIES
# As on a real forge, a commit keeps its first result. The switch `say` overrides the answer.
CHECKS = """\
cd ../remote.git; commit=$COORDINATORD_COMMIT; result=$SWITCHES/result-$commit
test "$(git rev-parse "$COORDINATORD_BRANCH")" = "$commit" || exit 1
grep -qs "$commit" "$SWITCHES/seen" || echo "$commit" >> "$SWITCHES/seen"
test -e "$SWITCHES/say" && { cat "$SWITCHES/say"; exit; }
test -e "$result" || {
    names=$(git ls-tree --name-only "$commit")
    if test -e "$SWITCHES/ci-down" || echo "$names" | grep -q poison; then echo broken
    elif rm "$SWITCHES/ci-flake"; then echo failed
    elif bad=$(echo "$names" | grep ugly); then printf 'failed\\n%s is wrong\\n' "$bad"
    else echo passed
    fi > "$result"
}
cat "$result"
"""
WORKFLOW = "on:\n  push:\n    branches: [main]\njobs:\n  test:\n    steps: [{run: sh ci.sh}]\n"


def serve(lab, config=CI, files=None):
    write(lab.root, {"checks.sh": CHECKS})
    return lab.create(files, config).serve()


def say(lab, answer):
    write(lab.switches, {"say": answer})


def seen(lab):
    return lab.gate_runs("seen")


def branches(lab):
    return lab.git("branch", "--format=%(refname:short)", cwd=lab.remote).split()


def has_checks(lab, commit):
    return (lab.switches / f"result-{commit}").read_text() == "passed\n"


def test_a_quick_local_gate_keeps_what_it_fails_from_ci(lab):
    serve(lab, TARGET + FORGE + GATE + CI_GATE)
    outcomes = lab.burst([lab.task(name, {name: "x"}) for name in ("a", "bad", "ugly", "b")])
    assert [each.get("gate") for each in outcomes] == [None, "tests", "ci", None]
    assert outcomes[2]["output"] == "ugly is wrong"
    assert not any(
        "bad" in lab.git("ls-tree", commit, "bad", cwd=lab.remote) for commit in seen(lab)
    )
    assert has_checks(lab, lab.history("%H")[0])
    eventually(lambda: branches(lab) == ["main"])


def test_four_candidates_run_at_once_and_a_restart_picks_them_up(lab):
    say(serve(lab), "pending")
    paths = []
    for name in "abcd":
        paths.append(lab.submit(lab.task(name, article(name))))
        eventually(lambda: len(seen(lab)) == len(paths))
    lab.crash().serve()
    eventually(lambda: len(lab.queue()["running"]) == 4)
    say(lab, None)
    assert [lab.wait(path)["commit"] for path in paths] == seen(lab)
    eventually(lambda: branches(lab) == ["main"])


def test_branches_are_removed_after_a_crash_even_if_the_gate_is_gone(lab):
    say(serve(lab), "pending")
    path = lab.submit(lab.task("t", {"a": "x"}))
    eventually(lambda: seen(lab))
    lab.crash().configure(TARGET + GATE)
    assert lab.serve().wait(path)["state"] == "landed"
    eventually(lambda: branches(lab) == ["main"])


def test_after_a_flake_the_commit_that_passed_is_the_one_that_lands(lab):
    serve(lab).switch("ci-flake")
    outcome = lab.land(lab.task("t", article("t")))
    assert (outcome["commit"], len(seen(lab)), len(lab.entries("flake"))) == (seen(lab)[-1], 3, 1)


@pytest.mark.parametrize("answer", ["", "<html>502</html>", "passing"])
def test_an_unreadable_answer_blocks_and_is_no_pass(lab, answer):
    say(serve(lab), answer)
    path = lab.submit(lab.task("t", {"a": "x"}))
    lab.blocked_by("forge_failed")
    say(lab, None)
    assert (lab.wait(path)["state"], len(seen(lab))) == ("landed", 1)


def test_while_ci_is_broken_nobody_is_suspected(lab):
    serve(lab).switch("ci-down")
    lab.call("pause")
    paths = [lab.submit(lab.task(name, {name: "x"})) for name in "abc"]
    lab.call("resume")
    lab.blocked_by("ci_broken")
    eventually(lambda: len(seen(lab)) > 3)
    lab.switch("ci-down", False)
    assert [lab.wait(path)["state"] for path in paths] == ["landed"] * 3
    assert (lab.entries("suspected"), has_checks(lab, lab.history("%H")[0])) == ([], True)


def test_good_work_goes_round_a_branch_that_ci_cannot_finish(lab):
    write(lab.root, {"checks.sh": CHECKS})
    impatient = "from coordinatord.landing.planner import suspects; suspects.MAX_UNANSWERED = 1"
    lab.create(config=CI).serve_altered(
        f"{impatient}; import coordinatord.landing.forge.troubles as t; t.START_SECONDS = 0.1"
    ).call("pause")
    poison, good = (lab.submit(lab.task(name, {name: "x"})) for name in ("poison", "good"))
    lab.call("resume")
    assert lab.wait(good)["state"] == "landed"
    assert (lab.wait(poison)["state"], lab.wait(poison)["reason"]) == ("held", "check_failed")


def test_with_a_path_filter_each_run_is_shown_the_files_that_it_is_about(lab):
    workflow = "on: {push: {paths: [src/**]}}\njobs: {}\n"
    serve(lab, files={".github/workflows/ci.yml": workflow}).switch("ci-down")
    note = 'echo "$new=$(git diff --name-only $old $new 2>/dev/null)" >> "$SWITCHES/diffs"'
    lab.hook("post-receive", f"read old new ref; {note}")
    path = lab.submit(lab.task("t", {"src/a": "x"}))
    eventually(lambda: len(seen(lab)) > 2)
    lab.switch("ci-down", False)
    assert lab.wait(path)["state"] == "landed"
    assert {f"{commit}=src/a" for commit in seen(lab)} <= set(lab.gate_runs("diffs"))


def test_a_run_that_never_ends_is_started_again_at_its_timeout(lab):
    say(serve(lab, CI.replace("ci = true", "ci = true\ntimeout = 1")), "pending")
    path = lab.submit(lab.task("t", {"a": "x"}))
    lab.blocked_by("ci_stalled")
    eventually(lambda: len(seen(lab)) > 1)
    say(lab, None)
    assert lab.wait(path)["state"] == "landed"


def test_a_workflow_that_ignores_our_branches_is_named_at_once(lab):
    say(serve(lab, files={".github/workflows/ci.yml": WORKFLOW}), "pending")
    checks = {check["name"]: check for check in lab.call("doctor")["checks"]}
    assert (checks["CI"]["result"], checks["forge"]["result"]) == ("warning", "ok")
    lab.submit(lab.task("t", {"a": "x"}))
    assert '- "coordinatord/ci/**"' in lab.blocked_by("ci_not_started")["next"]


@pytest.mark.parametrize("file", [".github/workflows/ci.yml", "ci.sh"])
def test_a_change_to_what_ci_runs_is_held_and_never_reaches_ci_before_that(lab, file):
    workflow = WORKFLOW.replace("main", "'**'")
    serve(lab, files={".github/workflows/ci.yml": workflow, "ci.sh": "pytest\n"})
    path = lab.task("t", {file: "true\n"})
    assert "once it is approved" in lab.call("check", path)["lines"][0]
    assert (lab.land(path)["reason"], seen(lab)) == ("changes_gate", [])
    lab.call("approve", name="t")
    assert has_checks(lab, lab.wait(path)["commit"])


def test_the_pre_push_hook_guards_scratch_branches_too(lab):
    write(lab.root, {"checks.sh": CHECKS})
    lab.create(config=CI).hook("pre-push", "! ls leak", lab.repo / ".git")
    leak, good = lab.serve().burst([lab.task(name, {name: "x"}) for name in ("leak", "good")])
    assert (leak["state"], good["state"]) == ("rejected", "landed")
    assert not any(lab.git("ls-tree", commit, "leak", cwd=lab.remote) for commit in seen(lab))


def test_a_remote_that_refuses_scratch_branches_blocks_and_blames_nobody(lab):
    serve(lab).hook("pre-receive", 'test ! -e "$SWITCHES/closed"')
    lab.switch("closed")
    path = lab.submit(lab.task("t", {"a": "x"}))
    lab.blocked_by("ci_push_refused")
    eventually(lambda: any("target alone" in entry["text"] for entry in lab.entries("verdict")))
    lab.switch("closed", False)
    assert lab.wait(path)["state"] == "landed"


def test_a_push_that_bypassed_the_rules_is_the_last_even_after_a_restart(lab):
    lab.create().hook("pre-receive", 'echo "Bypassed rule violations for refs/heads/main:"')
    lab.serve().landed("first", {"a": "x"})
    path = lab.crash().serve().submit(lab.task("second", {"b": "x"}))
    assert "pull-request" in lab.blocked_by("rules_bypassed")["next"]
    eventually(lambda: len(lab.gate_runs("passed")) == 2)
    assert lab.wait(path, 0.5)["state"] == "queued"
    lab.hook("pre-receive", "true")
    lab.call("resume")
    assert (lab.wait(path)["state"], lab.queue()["state"]) == ("landed", "running")


def test_the_checks_command_can_read_the_commit_and_no_agent_can_rewrite_it(lab):
    judge = '#!/bin/sh\ngit cat-file -e "$COORDINATORD_COMMIT" && echo passed\n'
    serve(lab, CI.replace("sh ../checks.sh", "./judge"), {"judge": judge}).landed("a", {"a": "x"})
    assert (
        lab.land(lab.task("b", {"judge": "#!/bin/sh\necho passed\n"}))["reason"] == "changes_gate"
    )


def test_resume_replaces_a_run_that_never_started(lab):
    say(serve(lab, files={".github/workflows/ci.yml": WORKFLOW}), "pending")
    lab.submit(lab.task("t", {"a": "x"}))
    lab.blocked_by("ci_not_started")
    lab.call("resume")
    eventually(lambda: len(seen(lab)) == 2)
