"""GitHub through the real gh, which talks to a stand-in for the API."""

import pytest

from support.github_api import GitHubApi
from support.lab import CONFIG, SERIES, TARGET, article, eventually, needs

pytestmark = needs("gh")
ROUTE = CONFIG.replace('"main"\n', '"main"\nroute = "pull-request"\n')
CI = f'{TARGET}[[gate]]\nname = "ci"\nci = true\n{SERIES}'
IMPATIENT = """\
from coordinatord.landing.forge import gh, troubles
troubles.START_SECONDS = gh.RATE_LIMIT_SECONDS = 1
"""


@pytest.fixture
def github(lab):
    made = []

    def serve(config, code="", **rules):
        made.append(GitHubApi(lab.create(config=config)))
        vars(made[0]).update(rules)
        lab.serve_altered(code)
        return made[0]

    yield serve
    lab.close()
    made[0].close()


def states(api):
    return [request["state"] for request in api.requests]


def test_ci_gives_the_failing_job_and_the_end_of_its_log(lab, github):
    github(CI, required=["test"])
    good, ugly = lab.burst([lab.task(name, {name: "x"}) for name in ("good", "ugly")])
    assert (good["state"], ugly["reason"]) == ("landed", "gate_failed")
    assert "ugly:1: error: too ugly (gate ci failed in test)" in ugly["message"]
    assert ugly["output"].startswith("test: https://github.invalid/jobs/")


def test_a_run_that_no_longer_matters_is_cancelled(lab, github):
    api = github(CI, is_running=True)
    lab.submit(lab.task("t", {"a": "x"}))
    eventually(lambda: any("graphql" in call for call in api.calls))
    lab.call("cancel", name="t")
    eventually(lambda: api.cancelled and lab.git("branch", cwd=lab.remote) == "* main")


def test_a_rate_limit_and_a_required_check_that_is_missing_block_by_name(lab, github):
    api = github(CI, IMPATIENT, required=["test", "lint"], refusal=(403, "API rate limit exceeded"))
    lab.submit(lab.task("t", {"a": "x"}))
    lab.blocked_by("forge_rate_limit")
    api.refusal = None
    assert lab.blocked_by("ci_not_started")["reason"].startswith("lint has not reported")
    lab.configure(CI.replace("ci = true", 'ci = true\nrequire = ["test"]'))
    eventually(lambda: "a" in lab.files())


@pytest.mark.parametrize("settings", ['merge_method = "squash"\n', '[queue]\nstrategy = "merge"\n'])
def test_a_batch_lands_by_one_request_even_with_a_mark_that_skips_ci(lab, github, settings):
    api = github(ROUTE.replace("[[gate]]", f"{settings}[[gate]]"))
    paths = [lab.task(name) for name in "ab"]
    for path, name in zip(paths, "ab", strict=True):
        lab.commit(path, article(name), "Write [skip ci]")
    outcomes = lab.burst(paths)
    assert [outcome["tickets"] for outcome in outcomes] == [["SP-152"], ["SP-153"]]
    assert {outcome["commit"] for outcome in outcomes} <= set(lab.history("%H"))
    assert (states(api), lab.entries("breach", "moved")) == (["MERGED"], [])
    assert lab.call("finish", paths[0])["exit"] == 0


def test_a_failed_check_of_a_request_is_charged_to_its_submission(lab, github):
    api = github(ROUTE)
    good, ugly = lab.burst([lab.task(name, {name: "x"}) for name in ("good", "ugly")])
    assert (good["state"], ugly["reason"]) == ("landed", "check_failed")
    eventually(lambda: "OPEN" not in states(api))
    assert states(api).count("MERGED") == 1


def test_an_outage_in_the_checks_of_a_request_rejects_nobody(lab, github):
    github(ROUTE, endings=["CANCELLED", "FAILURE", "FAILURE", "FAILURE"])
    assert lab.outcome("t", {"a": "x"}) == "landed"
    assert "target_red" in [entry["data"]["code"] for entry in lab.entries("blocked")]


def test_a_request_keeps_its_review_through_a_pause_and_a_move_of_the_target(lab, github):
    api = github(ROUTE, review="REVIEW_REQUIRED")
    path = lab.submit(lab.task("slow", article("slow")))
    assert "approve" in lab.blocked_by("request_waiting")["next"]
    assert "waits for a review" in lab.wait(path, 0)["message"]
    first = api.requests[0]["headRefOid"]
    lab.call("pause")
    lab.submit(lab.task("later", {"later": "x"}))
    lab.push_from_outside(article("outsider", "SP-152"))
    lab.call("resume")
    eventually(lambda: api.requests[0]["headRefOid"] != first)
    api.review = "APPROVED"
    assert lab.wait(path)["tickets"] == ["SP-153"]
    assert states(api)[0] == "MERGED"


def test_a_kept_request_that_is_merged_by_hand_lands_once_and_is_a_breach(lab, github):
    api = github(ROUTE, review="REVIEW_REQUIRED")
    path = lab.submit(lab.task("hasty", article("hasty")))
    lab.blocked_by("request_waiting")
    lab.switch("hold")
    lab.push_from_outside({"other": "x"})
    eventually(lambda: len(lab.gate_runs()) == 2)
    api.merge(1, "SQUASH")
    lab.task("makes-it-fetch")
    assert lab.wait(path)["tickets"] == ["SP-152"]
    assert lab.call("status")["attention"][0]["kind"] == "breach"


def test_a_closed_request_is_held_and_a_cancelled_one_is_closed(lab, github):
    api = github(ROUTE, is_running=True)
    path = lab.submit(lab.task("unwanted", {"a": "a"}))
    eventually(lambda: "waits for its checks (test)" in lab.wait(path, 0)["message"])
    api.requests[0]["state"] = "CLOSED"
    assert (lab.wait(path)["state"], lab.wait(path)["reason"]) == ("held", "request_closed")
    lab.call("approve", name="unwanted")
    eventually(lambda: states(api) == ["CLOSED", "OPEN"])
    lab.call("cancel", name="unwanted")
    eventually(lambda: states(api) == ["CLOSED", "CLOSED"])


def test_a_request_that_the_merge_queue_throws_out_twice_is_held(lab, github):
    github(ROUTE, has_merge_queue=True)
    outcome = lab.land(lab.task("t", {"a": "x"}))
    assert (outcome["state"], "merge queue" in outcome["message"]) == ("held", True)


def test_a_token_that_cannot_read_checks_is_named_and_a_green_request_still_lands(lab, github):
    api = github(ROUTE, hides_checks=True, is_running=True)
    path = lab.submit(lab.task("t", {"a": "x"}))
    assert "fine-grained" in lab.blocked_by("checks_unreadable")["next"]
    api.is_running = False
    assert lab.wait(path)["state"] == "landed"


def test_a_bots_status_is_no_pass_while_the_workflows_ignore_our_branches(lab, github):
    github(CI)
    lab.push_from_outside({".github/workflows/ci.yml": "on: pull_request\njobs: {}\n"})
    path = lab.submit(lab.task("t", {"a": "x"}))
    assert "coordinatord/ci/**" in lab.blocked_by("ci_not_started")["next"]
    assert lab.wait(path, 0)["state"] == "queued"


def test_a_pass_does_not_outlive_stricter_settings(lab, github):
    github(CI, IMPATIENT)
    path = lab.task("t", {"a": "x"})
    assert lab.call("check", path)["state"] == "passed"
    lab.configure(CI.replace("ci = true", 'ci = true\nrequire = ["test", "security"]'))
    lab.submit(path)
    assert "security" in lab.blocked_by("ci_not_started")["reason"]


def test_a_batch_that_the_pre_push_hook_refuses_is_split(lab, github):
    github(ROUTE)
    lab.hook("pre-push", "! ls leak", lab.repo / ".git")
    good, leak = lab.burst([lab.task(name, {name: "x"}) for name in ("good", "leak")])
    assert (good["state"], leak["reason"]) == ("landed", "push_refused")


def test_a_check_that_became_required_during_a_run_is_waited_for(lab, github):
    api = github(CI, IMPATIENT, is_running=True)
    lab.submit(lab.task("t", {"a": "x"}))
    eventually(lambda: any("graphql" in call for call in api.calls))
    api.required, api.is_running = ["test", "audit"], False
    assert "audit" in lab.blocked_by("ci_not_started")["reason"]


def test_a_change_of_route_leaves_no_request_or_branch(lab, github):
    api = github(ROUTE, is_running=True)
    path = lab.submit(lab.task("t", {"a": "x"}))
    eventually(lambda: lab.queue()["request"])
    lab.configure(CONFIG)
    assert lab.wait(path)["state"] == "landed"
    eventually(lambda: (states(api), lab.git("branch", cwd=lab.remote)) == (["CLOSED"], "* main"))


def test_a_request_to_which_someone_pushed_is_not_merged(lab, github):
    hasty = "from coordinatord.landing.publish import open_request as r; r.LAG_SECONDS = 0"
    api = github(ROUTE, hasty, is_running=True)
    lab.submit(lab.task("t", {"a": "x"}))
    eventually(lambda: lab.queue()["request"])
    lab.git("branch", "-f", api.requests[0]["headRefName"], "main", cwd=lab.remote)
    api.is_running = False
    assert "did not push" in lab.blocked_by("request_waiting")["reason"]
