"""Submissions that wait for the operator."""

import json

import pytest

from support.lab import CONFIG, eventually

LINES = [f"line {n}\n" for n in range(30)]


def edited(*numbers):
    return "".join(line.upper() if n in numbers else line for n, line in enumerate(LINES))


def squash_onto_target(lab, path):
    lab.git("reset", "--soft", "origin/main", cwd=path)
    lab.git("commit", "-qm", "Squash", cwd=path)


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ({"mine": "x"}, {"new": "x"}),
        ({"mine": "x"}, {"page.txt": None}),
        ({"long": edited(2)}, {"long": edited(25)}),
        ({"long": edited() + "mine\n"}, {"long": edited() + "theirs\n"}),
    ],
    ids=["an added file", "a deletion", "one hunk of a shared file", "the same place in it"],
)
def test_a_squash_onto_a_newer_target_is_held_for_what_it_undoes(lab, mine, theirs):
    path = lab.create({"long": edited()}).serve().task("stale", mine)
    lab.landed("other", theirs)
    squash_onto_target(lab, path)
    outcome = lab.land(path)
    assert (outcome["reason"], outcome["files"]) == ("reverts_landed_work", list(theirs))
    assert (outcome["state"], outcome["exit"]) == ("held", 4)


def test_ordinary_deletions_edits_and_renames_are_not_held(lab):
    path = lab.create({"long": edited()}).serve().task("tidy", {"mine": "x"})
    lab.landed("other", {"long": edited(25), "new": "draft", "misnamed": edited(1)})
    lab.call("sync", path)
    changes = {"page.txt": None, "new": "better", "long": edited(2, 25)}
    lab.commit(path, changes | {"misnamed": None, "renamed": edited(1, 2)})
    assert lab.land(path)["state"] == "landed"


def test_taking_back_ones_own_landed_edit_of_a_shared_file_is_not_held(lab):
    path = lab.create({"long": edited()}).serve().landed("first", {"long": edited(2)})
    lab.landed("second", {"long": edited(2, 25)})
    lab.call("sync", path)
    lab.commit(path, {"long": edited(25)})
    assert "held" not in str(lab.call("check", path))
    assert lab.land(path)["state"] == "landed"
    lab.commit(path, {"long": edited(9)})
    assert "held" in lab.call("check", path)["lines"][0]
    assert lab.land(path)["reason"] == "reverts_landed_work"


def test_an_approval_is_for_that_commit_only(lab):
    lab.create(config=CONFIG + '[queue]\nprotected = ["gate.sh"]\n').serve().call("pause")
    path = lab.task("weaken", {"gate.sh": "true"})
    assert lab.land(path)["reason"] == "protected_path"
    assert lab.call("approve", path, name="weaken")["error"]["code"] == "operator_only"
    assert lab.operator("approve", "weaken")["state"] == "queued"
    lab.commit(path, {"more": "x"})
    assert lab.land(path)["state"] == "held"
    lab.call("resume")
    lab.landed("unhindered", {"a": "a"})
    lab.crash().serve().call("approve", name="weaken")
    assert lab.wait(path)["state"] == "landed"
    assert lab.call("approve", name="weaken")["error"]["code"] == "not_held"


def test_the_rules_are_always_protected_and_the_operator_is_notified(lab):
    lab.create(config=CONFIG + "[notify]\nrun = 'cat > \"$SWITCHES/news\"; false'\n").serve()
    assert lab.land(lab.task("lawless", {"coordinator.toml": None}))["reason"] == "protected_path"
    assert "notify command exited" in eventually(lambda: lab.entries("warning"))[0]["text"]
    news = json.loads((lab.switches / "news").read_text())
    assert (news["event"], news["task"]) == ("held", "lawless")
    lab.landed("unaffected", {"a": "a"})


def test_a_submission_is_judged_again_if_it_was_ahead_of_the_daemons_view_of_the_target(served):
    served.call("pause")
    undoing, rebased = served.task("undoing", {"a": "a"}), served.task("rebased", {"b": "b"})
    served.push_from_outside({"theirs": "x"})
    # By its URL, so that no ref moves and the daemon hears of nothing.
    served.git("pull", "-q", "--rebase", served.remote, "main", cwd=rebased)
    served.git("reset", "--soft", served.history("%H")[0], cwd=undoing)
    served.git("commit", "-qm", "Squash", cwd=undoing)
    outcomes = served.burst([undoing, rebased])
    assert [each["reason"] for each in outcomes] == ["reverts_landed_work", None]
    assert served.history("%B")[0] == "Work on rebased\n\nTask: rebased\n"
