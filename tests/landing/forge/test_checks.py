"""What a commit's checks come to, which workflows run on our branches, and how often to ask."""

import pytest

from agents_shim.protocol import Error
from coordinatord.config import Config
from coordinatord.config.base import parse
from coordinatord.landing.forge import pace
from coordinatord.landing.forge.checks import CheckResult, CheckState, judge
from coordinatord.toolchains.ci_files import started_by_push


@pytest.mark.parametrize(
    ("checks", "required", "usual", "state"),
    [
        ("", "", "", "MISSING"),
        ("a=SKIPPED", "", "", "MISSING"),
        ("a=PASSED deploy=SKIPPED", "", "", "PASSED"),
        ("a=PASSED b=PENDING", "", "", "PENDING"),
        ("a=PASSED", "", "a b", "MISSING"),
        ("a=PASSED b=FAILED", "", "a", "FAILED"),
        ("a=FAILED b=BROKEN c=PENDING", "", "", "FAILED"),
        ("a=PASSED b=BROKEN", "", "", "BROKEN"),
        ("a=PASSED b=FAILED c=PENDING", "a", "", "PASSED"),
        ("a=PASSED", "a b", "", "MISSING"),
        ("build=PENDING", "a", "", "PENDING"),
        ("a=PASSED b=SKIPPED", "a b", "", "BROKEN"),
        ("build=FAILED a=SKIPPED", "a", "", "FAILED"),
        ("test1=PASSED build=PENDING", "test*", "", "PENDING"),
        ("a=MISSING", "a", "", "MISSING"),
        ("t[1]=PASSED u1=PASSED u2=FAILED", "t[1] u*", "", "FAILED"),
    ],
)
def test_only_a_full_set_of_passes_is_green(checks, required, usual, state):
    pairs = (each.split("=") for each in checks.split())
    results = [CheckResult(name, CheckState[ending]) for name, ending in pairs]
    assert judge(results, required.split(), usual.split()).state is CheckState[state]


@pytest.mark.parametrize("build", ["PASSED", "FAILED", "BROKEN"])
def test_a_request_may_skip_a_required_job_only_if_the_others_passed(build):
    checks = [CheckResult("build", CheckState[build]), CheckResult("test", CheckState.SKIPPED)]
    assert judge(checks, ["test"], may_skip=True).state is CheckState[build]


@pytest.mark.parametrize(
    ("events", "runs"),
    [
        ("push", True),
        ("[pull_request, push]", True),
        ("{push: , pull_request: }", True),
        ("pull_request", False),
        ("{push: {branches: [main]}}", False),
        ("{push: {branches: ['*']}}", False),
        ("{push: {branches: ['**']}}", True),
        ("{push: {branches: ['**', '!coordinatord/**']}}", False),
        ("{push: {branches-ignore: [docs]}}", True),
        ("{push: {tags: ['v*']}}", False),
        ("[unclosed", False),
    ],
)
def test_a_workflows_events_say_whether_our_branches_start_it(events, runs):
    text = f"\ufeffon: {events}\r\njobs: {{}}\r\n".encode()
    assert bool(started_by_push(text, "coordinatord/ci/0a1b")) == runs


@pytest.mark.parametrize("usual", [None, 600])
def test_a_run_of_ten_minutes_is_asked_about_seldom(monkeypatch, usual):
    times = [0.0]
    monkeypatch.setattr(pace.anyio, "current_time", lambda: times[-1])
    polling = pace.Pace(usual)
    while times[-1] < 600:
        times.append(times[-1] + polling.pause)
    assert len(times) < 60
    assert times[-1] < (601 if usual else 660)


CI = '[[gate]]\nname = "ci"\nci = true\n'
LOCAL = '[[gate]]\nname = "tests"\nrun = "true"\n'


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (CI + 'run = "true"', "either"),
        ('[[gate]]\nname = "tests"', "either"),
        (CI + LOCAL, "last gate"),
        (LOCAL + "slots = 2", "`slots` is only"),
        (CI + '[target]\nremote = ""', "needs a remote"),
        (LOCAL + '[target.forge]\nchecks = "x"', "`checks` needs"),
        (CI + '[target.forge]\nopen = "x"', "`view`"),
        (CI + 'require = ["a"]\n[target.forge]\nchecks = "x"', "no effect"),
        (
            LOCAL + '[target]\nroute = "pull-request"\nmerge_method = "rebase"\n'
            '[queue]\nstrategy = "merge"',
            "cannot land",
        ),
    ],
)
def test_settings_that_cannot_work_together_are_refused(tmp_path, settings, complaint):
    with pytest.raises(Error, match=complaint):
        parse(tmp_path / "coordinator.toml", Config, settings.encode())
