"""A real Gitea on loopback, with no settings for it, and a real Buildbot as its CI."""

import time
from collections import defaultdict

import pytest

from support.buildbot_farm import running_buildbot
from support.gitea_server import call, running_gitea
from support.lab import CONFIG, SERIES, TARGET, article, eventually, needs

pytestmark = needs("gitea")
CI = f'{TARGET}[[gate]]\nname = "ci"\nci = true\n{SERIES}'
CI_SCRIPT = """\
echo "$WORKER $(git rev-parse HEAD)" >> "$SWITCHES/started"
while test -e "$SWITCHES/hold"; do sleep 0.1; done
test ! -e bad
"""
WORKFLOW = """\
name: CI
on:
  push:
    branches: [main, "coordinatord/ci/**"]
    paths: ["src/**"]
jobs:
  test:
    runs-on: any
    steps: [{run: make test}]
"""


@pytest.fixture
def gitea():
    with running_gitea() as server:
        yield server


@needs("buildbot")
def test_work_lands_through_buildbot_despite_a_dead_worker_and_a_dead_daemon(lab, gitea):
    gitea.adopt(lab.create({"ci.sh": CI_SCRIPT}, CI))
    with running_buildbot(lab, gitea, workers=3) as farm:
        lab.serve().switch("hold")
        paths = []
        for name in ("first", "second"):
            paths.append(lab.submit(lab.task(name, article(name))))
            eventually(lambda: len(lab.gate_runs()) == 2 * len(paths))
        worker, shorter, _, longer = lab.gate_runs()
        farm.kill(worker)
        eventually(lambda: lab.gate_runs().count(shorter) == 2)
        lab.crash().serve()
        eventually(lambda: len(lab.call("status")["queue"]["running"]) == 2)
        lab.switch("hold", False)
        outcomes = [lab.wait(path) for path in paths]
        assert [each["commit"] for each in outcomes] == [shorter, longer]
        assert len(lab.gate_runs()) == 2 * 3

        # The search runs several prefixes at once, each of which holds the shorter ones.
        *good, bad = lab.burst([lab.task(name, {name: "x"}) for name in ("a", "b", "c", "bad")])
    assert (bad["reason"], {each["state"] for each in good}) == ("gate_failed", {"landed"})
    assert lab.entries("blocked") == []
    assert "buildbot/tests: Build done. http://127.0.0.1" in bad["output"]
    assert gitea.api("commits/main/status")["state"] == "success"
    eventually(lambda: gitea.branches() == ["main"])


class Runner:
    """Takes jobs from Gitea Actions by its runners' protocol, and ends them as it is told."""

    def __init__(self, gitea):
        self._service, self._login = f"{gitea.site}/api/actions/runner.v1.RunnerService", {}
        token = gitea.api("actions/runners/registration-token", {})["token"]
        about = self._call("Register", name="r", token=token, labels=["any"])["runner"]
        self._login = {"x_runner_uuid": about["uuid"], "x_runner_token": about["token"]}

    def _call(self, method, **body):
        return call(f"{self._service}/{method}", body, **self._login)

    def serve_until(self, is_done, results):
        """End the jobs of each new commit with the next of these results."""
        by_commit = defaultdict(iter(results).__next__)

        def take_job():
            if task := self._call("FetchTask").get("task"):
                row = {"time": "2026-01-01T00:00:00Z", "content": "src/a:1: error: no such word"}
                self._call("UpdateLog", taskId=task["id"], index=0, rows=[row], noMore=True)
                result = f"RESULT_{by_commit[task['context']['sha']]}"
                self._call("UpdateTask", state={"id": task["id"], "result": result})
            time.sleep(0.2)
            return is_done()

        eventually(take_job, 120)


def test_gitea_actions_gives_its_log_and_a_cancelled_job_blames_nobody(lab, gitea):
    gitea.adopt(lab.create({".gitea/workflows/ci.yml": WORKFLOW}, CI))
    path = lab.serve().submit(lab.task("t", {"src/a": "x"}))
    # The third run is on the target. It is started too, though the workflow filters by path.
    results = ("CANCELLED", "FAILURE", "SUCCESS", "FAILURE")
    Runner(gitea).serve_until(lambda: lab.wait(path, 0)["state"] != "queued", results)
    outcome = lab.wait(path)
    assert [entry["data"]["code"] for entry in lab.entries("blocked")] == ["ci_broken"]
    assert "src/a:1: error: no such word (gate ci failed in CI / test" in outcome["message"]
    assert f"{gitea.site}/ops/blog/actions/runs/" in outcome["output"]


def test_pull_requests_land_on_a_protected_main_and_a_flake_there_rejects_nobody(lab, gitea):
    def report_check(number, state):
        pull = eventually(
            lambda: [p for p in gitea.api("pulls?state=open") if p["number"] == number]
        )[0]
        gitea.api(f"statuses/{pull['head']['sha']}", {"state": state, "context": "ci"})

    gitea.adopt(lab.create())
    rule = {"enable_status_check": True, "status_check_contexts": ["ci"]}
    gitea.api("branch_protections", rule | {"rule_name": "main", "block_on_outdated_branch": True})
    path = lab.serve().submit(lab.task("first", article("first")))
    assert "pull-request" in lab.blocked_by("push_forbidden")["next"]
    lab.configure(CONFIG.replace('"main"\n', '"main"\nroute = "pull-request"\n'))
    eventually(lambda: lab.queue()["request"])
    lab.crash().serve()
    for number, state in enumerate(("failure", "success", "success"), 1):
        report_check(number, state)
    outcome = lab.wait(path)

    assert (outcome["tickets"], len(lab.entries("flake"))) == (["SP-152"], 1)
    assert gitea.api("branches/main")["commit"]["id"] == outcome["commit"]
    assert lab.git("rev-parse", f"{outcome['commit']}^{{tree}}") in lab.gate_runs("passed")
    eventually(lambda: gitea.branches() == ["main"], 20)
    assert [(p["number"], p["title"]) for p in gitea.api("pulls?state=open")] == []


def test_init_chooses_pull_requests_only_where_pushes_are_refused(lab, gitea):
    def route():
        (lab.repo / "coordinator.toml").unlink(missing_ok=True)
        answer = lab.operator("init", "--no-gate")
        assert "did not say" not in str(answer["lines"])
        return answer["route"]

    gitea.adopt(lab.create(config=None))
    gitea.api("branch_protections", {"rule_name": "main", "enable_push": True})
    assert route() == "push"
    gitea.api("branch_protections/main", {"enable_push": False}, "PATCH")
    assert route() == "pull-request"


def test_a_late_check_that_the_target_had_is_waited_for(lab, gitea):
    def report(commit, name, state):
        gitea.api(f"statuses/{commit}", {"state": state, "context": name})

    gitea.adopt(lab.create(config=CI))
    tip = lab.git("rev-parse", "main")
    report(tip, "tests", "success")
    hasty = "from coordinatord.landing.forge import usual_checks as u; u.SETTLING_SECONDS = 0"
    path = lab.serve_altered(hasty).submit(lab.task("t", {"a": "x"}))
    [candidate] = eventually(lambda: {b["commit"]["id"] for b in gitea.api("branches")} - {tip})
    report(candidate, "lint", "success")
    assert lab.wait(path, 4)["state"] == "queued"
    report(candidate, "tests", "success")
    assert lab.wait(path)["commit"] == candidate
