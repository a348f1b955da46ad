"""Held submissions are gated while the queue is idle."""

import pytest

from support.lab import CONFIG, eventually


@pytest.fixture
def strict(lab):
    lab.create(config=CONFIG + '[queue]\nprotected = ["held*"]\nslots = 1\n')
    return lab.serve_altered("import coordinatord.landing.held_work as h; h.IDLE_SECONDS = 0")


def gated(lab, path):
    return eventually(lambda: (now := lab.wait(path)).get("gates") and now)


def test_green_work_stays_held_and_lands_on_that_run_while_red_work_goes_back(strict):
    red, green = strict.task("red", {"held": "x", "bad": "x"}), strict.task("green", {"held2": "x"})
    strict.submit(red), strict.submit(green)
    assert gated(strict, green)["gates"] == "The gates pass."
    assert strict.wait(red)["reason"] == "gate_failed" and "held2" not in strict.files()
    runs = strict.gate_runs()
    strict.crash().serve().call("approve", name="green")
    assert strict.wait(green)["state"] == "landed" and strict.gate_runs() == runs


@pytest.mark.parametrize(("switch", "said"), [("flake", "pass"), ("outage", "target itself")])
def test_held_work_is_not_blamed_for_a_flake_or_a_red_target(strict, switch, said):
    strict.switch(switch)
    outcome = gated(strict, strict.submit(strict.task("innocent", {"held": "x"})))
    assert outcome["state"] == "held" and said in outcome["gates"]


def test_the_run_gives_its_slot_to_queued_work(strict):
    strict.switch("hold")
    held = strict.submit(strict.task("held", {"held": "x"}))
    eventually(strict.gate_runs)
    strict.submit(strict.task("queued", {"a": "a"}))
    eventually(lambda: [run["tasks"] for run in strict.queue()["running"]] == [["queued"]])
    strict.switch("hold", False)
    assert gated(strict, held)["gates"] == "The gates pass."


def test_a_repair_of_held_work_is_not_approved_unread(strict):
    path = strict.submit(strict.task("red", {"held": "x", "bad": "x"}))
    eventually(lambda: strict.wait(path)["state"] == "rejected")
    strict.commit(path, {"bad": None})
    assert strict.land(path)["state"] == "held"
    assert strict.call("approve", name="red")["error"]["code"] == "replaced"
