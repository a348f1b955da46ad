"""Neither a model's outage nor a bulky file keeps code from its review."""

from support.judges import PASS, config, judge, printing, prompts
from support.lab import eventually

DOWN = "test -e down && { echo '503 unavailable' >&2; exit 1; }\n" + printing(PASS)
BULK = "".join(f"BULK line {n}\n" for n in range(4000))


def test_an_outage_uses_no_try_and_is_announced_once(lab):
    notify = "[notify]\nrun = 'cat >> $SWITCHES/news'\n"
    lab.create(config=config(judge(lab, "r", DOWN), notify, reviewers=["r"])).serve().switch("down")
    path = lab.submit(lab.task("t", {"a.txt": "1"}))
    eventually(lambda: len(prompts(lab, "r")) >= 2)
    assert lab.wait(path, 0)["state"] == "queued"
    lab.switch("down", False)
    assert lab.wait(path)["state"] == "landed"
    assert (lab.switches / "news").read_text().count("review_delayed") == 1


def test_a_review_outwaits_a_fallback_that_fails_but_not_its_patience(lab):
    tables = judge(lab, "r", DOWN), judge(lab, "spare", "exit 1")
    review = 'tries = 1\nfallback = "spare"\npatience = 1'
    lab.create(config=config(*tables, review=review, reviewers=["r"])).serve().switch("down")
    assert lab.land(lab.task("t", {"a.txt": "1"}))["reason"] == "review_unavailable"
    assert (len(prompts(lab, "r")), len(prompts(lab, "spare"))) == (2, 1)


def test_lock_files_and_deleted_files_give_way_to_code(lab):
    seed = {"bundle.js": BULK, "moved.txt": "MOVED\n" * 9000, "small.js": "SMALL\n" * 700}
    seed["tiny.js"] = "TINY\n"
    lab.create(seed, config(judge(lab, "r", max_input=5000), reviewers=["r"])).serve()
    changes = {"bundle.js": None, "web/yarn.lock": BULK, "app.js": "CODE\n"}
    lab.landed("big", changes | {"moved.txt": None, "there.txt": seed["moved.txt"]})
    lab.landed("tight", {"small.js": None, "b.js": "CODE\n"})
    lab.landed("roomy", {"tiny.js": None, "uv.lock": "PIN\n"})
    big, tight, roomy = prompts(lab, "r")
    assert "+CODE" in big and "BULK" not in big and "rename to there.txt" in big
    assert "bundle.js (deleted)" in big and "web/yarn.lock (added)" in big
    assert "+CODE" in tight and "small.js (deleted)" in tight
    assert "-TINY" in roomy and "+PIN" in roomy
