"""The operator puts a task first."""

from support.lab import CONFIG, eventually

NEWEST_FIRST = """
from coordinatord.landing.planner import Planner
Planner.add = lambda self, id: self.lineup.insert(sum(each > id for each in self.lineup), id)
"""


def order(lab):
    return [subject.removeprefix("Work on ") for subject in reversed(lab.history()[:-1])]


def test_the_latest_bump_goes_first_also_after_a_crash_and_a_new_commit(served):
    served.call("pause")
    paths = {name: served.submit(served.task(name, {name: "x"})) for name in "abc"}
    paths["d"] = served.task("d", {"d": "x"})
    assert served.call("bump", paths["a"], name="a")["error"]["code"] == "operator_only"
    assert "once it is submitted" in served.call("bump", name="d")["message"]
    assert served.operator("bump", "c")["exit"] == 0
    served.commit(paths["c"], {"c": "y"})
    served.submit(paths["c"])
    served.submit(paths["d"])
    served.crash().serve()
    eventually(lambda: sum("position" in s for s in served.call("status")["submissions"]) == 4)
    served.call("resume")
    served.wait(paths["b"])
    assert order(served) == ["c", "d", "a", "b"]
    assert not any(task["bumped"] for task in served.call("status")["tasks"])


def test_a_bump_overtakes_a_running_gate_and_takes_along_what_it_builds_on(served):
    served.switch("hold")
    first, below = served.task("first", {"first": "x"}), served.task("below", {"below": "x"})
    above = served.task("above")
    served.git("merge", served.git("rev-parse", "HEAD", cwd=below), cwd=above)
    served.commit(above, {"above": "x"}, "Work on above")
    for path in (first, below, above):
        served.submit(path)
    eventually(lambda: sum("position" in s for s in served.call("status")["submissions"]) == 3)
    served.call("bump", name="above")
    served.switch("hold", False)
    served.wait(first)
    assert order(served) == ["below", "above", "first"]


def test_a_red_batch_with_bumped_work_does_not_give_way_to_later_work(lab):
    lab.create({"salt": "x"}, CONFIG + "[queue]\nslots = 1\n").serve().switch("hold")
    lab.call("pause")
    lab.submit(lab.task("urgent", {"urgent": "x"}))
    lab.submit(lab.task("culprit", {"water": "x"}))
    lab.call("bump", name="urgent")
    eventually(lambda: sum("position" in s for s in lab.call("status")["submissions"]) == 2)
    lab.call("resume")
    eventually(lambda: [run["tasks"] for run in lab.queue()["running"]] == [["urgent", "culprit"]])
    later = [lab.submit(lab.task(name, {name: "x"})) for name in "abc"]
    eventually(lambda: sum("position" in s for s in lab.call("status")["submissions"]) == 5)
    lab.switch("hold", False)
    lab.wait(later[0])
    assert order(lab)[0] == "urgent"


def test_an_overtaken_submission_does_not_undo_its_tasks_later_one(served):
    served.hook("pre-receive", 'test ! -e "$SWITCHES/closed"')
    served.switch("closed")
    path = served.submit(served.task("t", {"first": "x"}))
    served.blocked_by("push_forbidden")
    # After a crash, the outcome of that push is unknown, so the next submission does not replace
    # it.
    served.crash().serve().call("pause")
    served.commit(path, {"second": "x"})
    served.submit(path)
    served.switch("closed", False)
    served.crash().serve_altered(NEWEST_FIRST)
    eventually(lambda: sum("position" in s for s in served.call("status")["submissions"]) == 2)
    served.call("resume")
    assert served.wait(path)["state"] == "landed"
    earlier = served.call("wait", path, submission=1, timeout=60)
    assert earlier["state"] == "cancelled" and {"first", "second"} <= set(served.files())
