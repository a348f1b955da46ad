"""A task that starts from another task's unlanded work."""

import json

import pytest

from support.lab import CONFIG, article, eventually, needs, write


def pair(lab, files=None):
    api = lab.task("api", files or {"api": "x"})
    return api, lab.task("screen", {"screen": "x"}, from_task="api")


def decided(lab, path):
    return eventually(
        lambda: (now := lab.wait(path))["state"] not in ("queued", "held") and now["state"]
    )


def attention(lab):
    return {item["task"]: item for item in lab.call("status")["attention"]}


def test_it_waits_without_the_operator_and_follows_also_after_a_crash(served):
    api, screen = pair(served, article("ants"))
    assert "lands by itself" in served.land(screen)["message"] and not attention(served)
    assert served.call("approve", name="screen")["error"]["code"] == "follows"
    assert served.shim("start", "screen", "--from", "api")["resumed"]
    served.crash().serve().land(api)
    assert decided(served, screen) == "landed"
    assert served.history()[:2] == ["Work on screen", "Work on api"]
    assert served.files("posts") == ["posts/sp-152-ants.md"]


@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_it_lands_after_a_sync_that_settled_the_same_conflict_as_the_other_tasks_landing(
    lab, strategy
):
    def log(*entries):
        return {"CHANGELOG.md": "# Changes\n" + "".join(f"- {each}\n" for each in entries)}

    lab.create(log(), f'{CONFIG}[queue]\nstrategy = "{strategy}"\n').serve()
    api = lab.task("api", log("api"))
    screen = lab.task("screen", log("api", "screen"), from_task="api")
    lab.landed("other", log("other"))
    assert lab.call("sync", screen)["exit"] == 0
    assert lab.land(api)["state"] == "landed" and lab.land(screen)["state"] == "landed"
    assert lab.read("CHANGELOG.md").decode() == log("other", "api", "screen")["CHANGELOG.md"]


@needs("npm")
def test_it_lands_after_a_sync_that_merged_the_lock_file_that_the_other_task_changes(lab):
    def depend(path, *names):
        manifest = {"name": "app", "dependencies": {name: f"file:lib/{name}" for name in names}}
        write(path, {"package.json": json.dumps(manifest, indent=2) + "\n"})
        lab.run("npm", "install", "--offline", "--no-audit", "--package-lock-only", cwd=path)
        lab.commit(path, {})
        return path

    packages = {f"lib/{n}/package.json": json.dumps({"name": n, "version": "1.0.0"}) for n in "abc"}
    lab.create(packages).serve()
    assert lab.land(depend(lab.task("first")))["state"] == "landed"
    api = depend(lab.task("api"), "a")
    screen = depend(lab.task("screen", from_task="api"), "a", "b")
    assert lab.land(depend(lab.task("other"), "c"))["state"] == "landed"
    assert lab.call("sync", screen)["exit"] == 0
    assert lab.land(api)["state"] == "landed" and lab.land(screen)["state"] == "landed"
    locked = json.loads(lab.read("package-lock.json"))["packages"]
    assert {f"node_modules/{name}" for name in "abc"} <= locked.keys()


def test_only_its_own_changes_land_on_what_the_other_task_amended(served):
    api, screen = pair(served, {"api": "old\n", "dropped": "x"})
    served.land(screen)
    served.git("reset", "-q", "--hard", "HEAD~", cwd=api)
    served.commit(api, {"api": "new\n"})
    served.land(api)
    assert decided(served, screen) == "landed"
    assert served.read("api") == b"new\n" and "dropped" not in served.files()
    assert served.call("sync", screen)["exit"] == 0 and not (screen / "dropped").exists()
    served.commit(screen, {"screen": "y"})
    assert served.land(screen)["state"] == "landed"


def test_it_follows_a_repair_of_the_other_task_and_never_lands_its_work_for_it(served):
    api, screen = pair(served, {"api": "x", "bad": "x"})
    served.submit(screen)
    assert served.land(api)["state"] == "rejected"
    eventually(lambda: "screen" in attention(served))
    served.call("pause")
    served.commit(api, {"bad": None})
    served.submit(api)
    assert "screen" not in attention(served)
    served.call("cancel", name="api")
    served.call("resume")
    assert served.wait(screen)["reason"] == "foreign_commits"
    served.land(api)
    assert decided(served, screen) == "landed"


@pytest.mark.parametrize("is_submitted_first", [True, False])
def test_if_the_other_task_is_given_up_the_operator_decides(served, is_submitted_first):
    _, screen = pair(served)
    if is_submitted_first:
        served.land(screen)
    served.call("finish", name="api", force=True)
    assert "ask the operator" in served.land(screen)["next"] and "api" not in served.files()
    assert "api, which was finished" in attention(served)["screen"]["text"]
    assert "git merge" in served.call("start", name="late", from_task="api")["error"]["next"]
    served.call("approve", name="screen")
    assert decided(served, screen) == "landed"


def test_approving_it_does_not_approve_the_work_below(lab):
    lab.create(config=CONFIG + '[queue]\nprotected = ["*"]\n').serve()
    api, screen = pair(lab)
    assert [lab.land(path)["state"] for path in (api, screen)] == ["held", "held"]
    lab.call("approve", name="screen")
    assert lab.wait(screen)["follows"] == "api" and "api" not in lab.files()
    lab.call("approve", name="api")
    assert decided(lab, screen) == "landed"


def test_work_that_the_operator_cancelled_does_not_land_with_the_approval_of_what_is_above(lab):
    lab.create(config=CONFIG + '[queue]\nprotected = ["*"]\n').serve()
    api, screen = pair(lab)
    assert [lab.land(path)["state"] for path in (api, screen)] == ["held", "held"]
    lab.call("cancel", name="api", reason="No")
    lab.wait(screen)
    lab.call("approve", name="screen")
    assert lab.wait(screen)["reason"] == "foreign_commits" and "api" not in lab.files()
    assert attention(lab)["screen"]["text"].endswith("cancelled. Approving it lands those too.")
    lab.call("approve", name="screen")
    assert decided(lab, screen) == "landed"


def test_work_that_merged_a_queued_task_does_not_need_the_operator(served):
    api, screen = served.task("api", {"api": "x"}), served.task("screen", {"screen": "x"})
    served.git("merge", "--no-edit", served.git("rev-parse", "HEAD", cwd=api), cwd=screen)
    served.land(screen)
    assert "Approving it lands those too" in attention(served)["screen"]["text"]
    served.call("pause")
    served.submit(api)
    assert "screen" not in attention(served)


def test_it_is_refused_once_the_work_below_has_been_reverted(served):
    api, screen = pair(served)
    served.land(api)
    served.call("revert", name="api")
    eventually(lambda: served.wait(api)["reverted"])
    assert served.call("submit", screen)["error"]["code"] == "reverted"


def test_there_must_be_something_to_build_on(served):
    def start(other, name="next"):
        answer = served.call("start", name=name, from_task=other)
        return answer["error"]["code"] if answer["exit"] else answer["lines"][0]

    served.task("empty")
    served.landed("done", {"a": "a"})
    served.task("busy", {"b": "b"})
    assert [start("nobody"), start("empty")] == ["unknown_task", "nothing_to_build_on"]
    assert start("busy", "empty") == "already_started"
    assert "has landed" in start("done")
    assert served.call("task_status", served.task("idle", from_task="busy"))["unlanded"] == []
    assert served.call("finish", name="idle")["exit"] == 0


def test_editing_the_work_below_is_no_overlap_and_its_diff_offers_no_approval(served):
    _, screen = pair(served)
    served.commit(screen, {"api": "better"})
    served.land(screen)
    served.task("rival", {"screen": "other"})
    overlaps = eventually(lambda: served.call("status")["overlaps"])
    assert overlaps == [{"tasks": ["screen", "rival"], "files": ["screen"]}]
    shown = served.call("diff", name="screen")
    assert "includes the work of api" in shown["message"] and not shown["next"]


def test_status_says_what_a_task_builds_on_only_until_that_has_landed(served):
    below = served.task("below", {"a": "a"})
    above = served.task("above", {"b": "b"}, from_task="below")
    assert served.call("status")["tasks"][1]["builds_on"] == "below"
    served.burst([below, above])
    assert served.call("status")["tasks"][1]["builds_on"] is None
    assert "builds on" not in served.run("agents-shim", "status", cwd=above).stdout
