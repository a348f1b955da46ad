"""The operator takes a landing back."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from support.lab import CONFIG, article, eventually, write

MERGING = CONFIG + '[queue]\nstrategy = "merge"\n'
INDEXED = CONFIG + '[[generated]]\npaths = ["index"]\nrun = "ls posts > index"\n'


def last_of(lab, name):
    return [each for each in lab.call("status")["submissions"] if each["task"] == name][-1]


def decided(lab, name):
    return eventually(lambda: (last := last_of(lab, name))["state"] != "queued" and last)


def revert(lab, name):
    answer = lab.call("revert", name=name)
    assert answer["exit"] == 0, answer
    return decided(lab, answer["task"])


def live_tasks(lab):
    return {task["task"]: task["state"] for task in lab.call("status")["tasks"]}


def test_a_revert_goes_first_survives_a_crash_and_happens_once(served):
    path = served.landed("regret", {"regret": "x"})
    served.landed("later", {"later": "x"})
    served.call("pause")
    waiting = served.submit(served.task("waiting", {"waiting": "x"}))
    assert served.call("revert", path, name="regret")["error"]["code"] == "operator_only"
    assert served.call("revert", name="waiting")["error"]["code"] == "not_landed"
    first = served.operator("revert", "regret")
    assert served.call("revert", name="regret")["id"] == first["id"]
    served.crash().serve().call("resume")
    served.wait(waiting)
    assert served.history()[:2] == ["Work on waiting", 'Revert "Work on regret"']
    assert "regret" not in served.files() and "later" in served.files() and served.tip_passed()
    eventually(lambda: "revert-regret" not in live_tasks(served))
    assert live_tasks(served)["regret"] == "reverted" and served.wait(path)["reverted"]
    assert served.call("revert", name="regret")["error"]["code"] == "already_reverted"

    assert revert(served, "revert-regret")["state"] == "landed"
    assert "regret" in served.files() and live_tasks(served)["regret"] == "landed"


def test_a_reverted_article_leaves_the_index_and_its_number_stays_spent(lab):
    lab.create({"posts/readme.txt": "", "index": "readme.txt\n"}, INDEXED).serve()
    path = lab.landed("ants", article("ants"))
    lab.landed("bees", article("bees"))
    lab.commit(path, article("asps"))
    assert lab.land(path)["tickets"] == ["SP-154"]
    lab.call("finish", name="ants")
    assert revert(lab, "ants")["state"] == "landed"
    assert lab.read("index") == b"readme.txt\nsp-153-bees.md\n"
    assert json.loads(lab.read("counter.json"))["SP"]["next"] == 155
    assert "ants  reverted" in lab.run("coordinatord", "show", "ants").stdout


def test_one_landing_of_several_is_reverted_by_its_commit_on_a_local_target(lab):
    served = lab.create(config=CONFIG.replace('"origin"', '""'), remote=False).serve()
    path = served.landed("twice", {"first": "x"})
    first = served.history("%H")[0]
    served.commit(path, {"second": "x"})
    served.land(path)
    assert revert(served, f"twice@{first[:8]}")["state"] == "landed"
    assert {"first", "second"} & set(served.files()) == {"second"}


@pytest.mark.parametrize("config", [CONFIG, MERGING], ids=["squash", "merge"])
def test_reverted_work_comes_back_only_whole_and_with_the_operators_approval(lab, config):
    path = lab.create(config=config).serve().landed("feature", {"feature": "x"})
    lab.call("pause")
    lab.commit(path, {"fix": "x"})
    lab.submit(path)
    lab.call("revert", name="feature")
    lab.call("resume")
    refused = lab.wait(path)
    assert refused["reason"] == "reverted" and not {"feature", "fix"} & set(lab.files())
    assert lab.call("submit", path)["error"]["code"] == "reverted"
    lab.call("sync", path)
    assert lab.run("sh", "-c", refused["next"].split("`")[3], cwd=path).returncode == 0
    assert lab.land(path)["reason"] == "reverts_landed_work"
    lab.call("approve", name="feature")
    assert lab.wait(path)["state"] == "landed" and {"feature", "fix"} <= set(lab.files())


def test_a_revert_keeps_the_entries_next_to_its_own_and_is_named_after_the_work(lab):
    lab.create({"CHANGELOG.md": "# Changes\n"}, MERGING).serve()
    names = ("first", "regret", "later")
    for path in [lab.task(name, {"CHANGELOG.md": f"# Changes\n- {name}\n"}) for name in names]:
        assert lab.land(path)["state"] == "landed"
    assert revert(lab, "regret")["subject"] == 'Revert "Work on regret"'
    assert lab.read("CHANGELOG.md") == b"# Changes\n- first\n- later\n"


def test_a_revert_that_conflicts_is_repaired_in_its_worktree(served):
    served.landed("regret", {"page.txt": "regret\n", "regret": "x"})
    served.landed("later", {"page.txt": "later\n"})
    assert revert(served, "regret")["reason"] == "conflict"
    assert live_tasks(served)["regret"] == "landed"
    path = served.task("revert-regret")
    assert served.call("sync", path)["files"] == ["page.txt"]
    served.commit(path, {"page.txt": "later\n"})
    assert served.land(path)["state"] == "landed"
    assert "regret" not in served.files() and live_tasks(served)["regret"] == "reverted"


def test_a_revert_that_fails_the_gate_lands_nothing_and_can_be_asked_for_again(lab):
    lab.create({"salt": "x"}).serve().landed("dry", {"salt": None})
    lab.landed("wet", {"water": "x"})
    assert revert(lab, "dry")["reason"] == "gate_failed" and "salt" not in lab.files()
    lab.push_from_outside({"water": None})
    assert revert(lab, "dry")["state"] == "landed" and "salt" in lab.files()


def test_a_revert_needs_no_approval_and_is_refused_if_nothing_is_left(served):
    served.landed("undone", {"undone": "x"})
    served.landed("by hand", {"undone": None, "other": "y"})
    assert served.call("revert", name="undone")["error"]["code"] == "nothing_to_land"
    write(served.repo, {"coordinator.toml": CONFIG + '[queue]\nprotected = ["*"]\n'})
    eventually(lambda: served.entries("config"))
    assert revert(served, "by hand")["state"] == "landed"


def test_work_can_be_reverted_again_once_a_rewind_has_removed_its_revert(served):
    served.landed("regret", {"regret": "x"})
    revert(served, "regret")
    served.git("update-ref", "refs/heads/main", "main~", cwd=served.remote)
    served.task("bystander")
    served.blocked_by("target_rewound")
    served.call("resume")
    assert live_tasks(served)["regret"] == "landed"
    time.sleep(1)  # Within one second, git would give the new revert the id of the removed one.
    assert revert(served, "regret")["state"] == "landed" and "regret" not in served.files()


def test_an_earlier_task_of_the_same_name_is_reverted_only_by_its_commit(served):
    served.landed("fix", {"old": "x"})
    served.call("finish", name="fix")
    served.task("fix", {"new": "x"})
    refused = served.call("revert", name="fix")["error"]
    assert refused["code"] == "not_landed"
    assert served.run("sh", "-c", refused["next"].split("`")[3]).returncode == 0
    assert decided(served, "revert-fix")["state"] == "landed" and "old" not in served.files()


def test_a_squashed_batch_that_the_first_release_stored_is_not_reverted_for_one_task(served):
    served.burst([served.task(name, {name: "x"}) for name in "ab"])
    [state] = (served.crash().repo / ".git/coordinatord").glob("*.db")
    with closing(sqlite3.connect(state)) as database, database:
        as_stored = "json_set(json_remove(landing, '$.candidate'), '$.commit', ?)"
        database.execute(f"UPDATE submissions SET landing = {as_stored}", served.history("%H")[:1])
    assert served.serve().call("revert", name="a")["error"]["code"] == "shared_commit"


def test_a_cancelled_revert_leaves_no_task_unless_someone_has_worked_in_it(served):
    served.landed("regret", {"regret": "x"})
    served.call("pause")
    served.call("cancel", name=served.call("revert", name="regret")["task"])
    assert live_tasks(served) == {"regret": "landed"}
    again = served.call("revert", name="regret")["task"]
    write(served.task(again), {"note": "x"})
    served.call("cancel", name=again)
    assert again in live_tasks(served)
