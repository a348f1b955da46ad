"""What `init` finds out by rehearsing, and what `doctor` finds."""

import json
import tomllib
import zipfile
from contextlib import closing

import pytest

from support.github_api import GitHubApi
from support.lab import CONFIG, TARGET, article, needs, settings, write


def written(lab):
    return tomllib.loads((lab.repo / "coordinator.toml").read_text())


def workflow(*commands):
    steps = [{"run": command} for command in commands]
    return {".github/workflows/ci.yml": json.dumps({"on": "push", "jobs": {"a": {"steps": steps}}})}


def program(lab, name, script):
    write(lab.root, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
    lab.env["PATH"] = f"{lab.root}/bin:{lab.env['PATH']}"


def failures(answer):
    return {check["name"]: check for check in answer["checks"] if check["result"] == "failed"}


def test_init_keeps_the_checks_that_pass_here_and_never_runs_a_deployment(lab):
    scripts = {
        "ci/test.sh": 'test -z "$API_TOKEN" && test ! -e bad',
        "ci/lint.sh": "test ! -e ugly",
        "ci/check-docs.sh": "no-such-tool",
        "ci/format.sh": "echo tidy > page.txt",
        "ci/verify.sh": "grep title page.txt",
        "ci/deploy.sh": 'touch "$SWITCHES/deployed"',
        "ci/build.sh": "sh ci/deploy.sh",
    }
    lab.create(scripts | workflow(*(f"sh {name}" for name in scripts)), config=None)
    before = set((lab.repo / ".git").iterdir())
    done = lab.run("coordinatord", "init", env={"API_TOKEN": "not-for-strangers"})
    assert [gate["name"] for gate in written(lab)["gate"]] == ["tests", "lint", "verify"]
    assert "Running the gate lint: sh ci/lint.sh" in done.stderr
    for reason in ("no-such-tool", "changed page.txt", "`sh ci/build.sh` (ci.yml: a): it deploys"):
        assert reason in done.stdout
    assert not (lab.switches / "deployed").exists()
    assert set((lab.repo / ".git").iterdir()) == before
    assert [path.name for path in (lab.home / ".local/share/coordinatord").iterdir()] == ["ports"]
    lab.serve()
    assert [lab.outcome(name, {name: "x"}) for name in ("good", "ugly")] == ["landed", "rejected"]


def test_tests_that_fail_on_the_target_stay_the_gate_and_init_says_why(lab):
    files = {"test.sh": "frobnicate", "lint.sh": "true"} | workflow("sh lint.sh", "sh test.sh")
    answer = lab.create(files, config=None).operator("init")
    assert (answer["exit"], answer["gate"], answer["failed"]) == (0, "sh test.sh", ["gate tests"])
    assert answer["next"].startswith("Install frobnicate")


@pytest.mark.parametrize("remote", [False, True])
def test_init_says_so_if_the_failure_is_on_a_target_that_lacks_your_commits(lab, remote):
    lab.create(config=None, remote=remote).commit(lab.repo, {"new": "x"})
    assert (
        "not on your HEAD" in lab.run("coordinatord", "init", "--gate", "false").stdout
    ) == remote


def test_what_init_runs_is_judged_as_the_target_has_it(lab):
    files = {"test.sh": "test -e page.txt", "lint.sh": "sh deploy.sh"}
    files |= {"deploy.sh": 'touch "$SWITCHES/deployed"'} | workflow("sh test.sh", "sh lint.sh")
    lab.create(files, config=None).commit(lab.repo, {"lint.sh": "test ! -e ugly"})
    assert list(lab.operator("init")["gates"]) == ["tests"]
    assert not (lab.switches / "deployed").exists()


def test_checks_that_are_not_yet_on_the_target_are_written_untried(lab):
    lab.create(config=None).commit(lab.repo, {"test.sh": "sh gate.sh"})
    answer = lab.operator("init")
    assert (answer["gate"], lab.gate_runs()) == ("sh test.sh", [])
    assert "origin/main has none of these checks yet" in answer["lines"][-1]


@needs("npm")
@pytest.mark.parametrize("is_given", [False, True])
def test_unseen_commands_get_no_secret_no_database_and_no_way_to_push(lab, is_given):
    report = 'echo "$1:$API_TOKEN:$DATABASE_URL:$MIRROR_TOKEN" >> "$SWITCHES/seen"'
    scripts = {"postinstall": "sh report.sh set-up", "test": "sh report.sh tests"}
    files = {
        "package.json": json.dumps({"scripts": scripts}),
        ".npmrc": "audit=false\noffline=true\n//localhost/:_authToken=${MIRROR_TOKEN}\n",
        ".gitattributes": "index.txt linguist-generated",
        "index.txt": "",
        "report.sh": report,
        "generate.py": "import os\nos.system('git push origin HEAD:refs/heads/pushed')\n"
        "os.system('sh report.sh generator; touch index.txt')",
    }
    lab.env |= {"API_TOKEN": "0123456789", "DATABASE_URL": "live", "MIRROR_TOKEN": "9876543210"}
    lab.create(files, config=None).operator("init", *(["--gate", "npm test"] if is_given else []))
    tests = "tests:0123456789:live" if is_given else "tests::"
    seen = [f"{each}:9876543210" for each in ("set-up::", "generator::", tests)]
    assert (lab.gate_runs("seen"), lab.git("ls-remote", "origin", "pushed")) == (seen, "")


def test_at_the_time_limit_gates_are_kept_unproven_even_if_ci_prepares_them(lab):
    files = {"test.sh": "sleep 600", "lint.sh": "test ! -e ugly"}
    lab.create(files | workflow("./prepare", "sh test.sh", "sh lint.sh"), config=None)
    answer = lab.operator("init", "--time-limit", "3")
    assert answer["unproven"] == list(answer["gates"]) == ["tests", "lint"]
    assert (answer["failed"], "--time-limit" in answer["lines"][-1]) == ([], True)


def test_tests_that_fail_without_what_only_ci_prepares_are_left_out_at_their_first_failure(lab):
    tests = "import time\ndef test_a(): assert False\ndef test_b(): time.sleep(600)\n"
    files = {"test_it.py": tests, "lint.sh": "test ! -e ugly"}
    lab.create(files | workflow("./prepare", "pytest -q", "sh lint.sh"), config=None)
    answer = lab.operator("init")
    assert list(answer["gates"]) == ["lint"]
    assert "failed in test_it.py::test_a" in answer["left_out"][0]["reason"]
    assert answer["lines"][-1].startswith("No gate runs the tests")


def test_a_gate_that_finds_no_tests_is_pointed_out(lab):
    lab.create({"test.sh": "test -e page.txt && echo Ran 0 tests in 0.000s"}, config=None)
    assert "found no tests" in lab.operator("init")["lines"][-1]


def test_a_lone_file_of_tests_is_the_gate_and_is_not_protected(lab):
    answer = lab.create({"tests.py": "def test_a(): pass"}, config=None).operator("init")
    assert (answer["gate"], answer["failed"], answer["protected"]) == ("pytest -q tests.py", [], [])


def test_without_a_rehearsal_nothing_runs(lab):
    assert lab.create(config=None).operator("init", "--no-rehearse", "--gate", "sh gate.sh")["gate"]
    assert list(failures(lab.operator("doctor", "--no-rehearse"))) == ["daemon"]
    assert lab.gate_runs() == []


def test_a_file_counts_as_generated_only_if_a_command_writes_it(lab):
    files = {
        ".gitattributes": "index.txt linguist-generated\nnotes.txt merge=ours\n",
        "scripts/generate.sh": "test -e notes.txt || echo none > notes.txt\nls posts > index.txt\n",
        "index.txt": "stale\n",
        "notes.txt": "by hand\n",
    }
    lab.create(files | article("old", "SP-151"), config=None)
    answer = lab.operator("init", "--gate", "grep sp-151 index.txt")
    assert (answer["generated"], answer["failed"]) == (["**/index.txt"], [])
    lab.serve().landed("new", article("new") | {"notes.txt": "edited\n"})
    assert (b"sp-152" in lab.read("index.txt"), lab.read("notes.txt")) == (True, b"edited\n")


def test_with_pip_the_gate_sees_only_what_the_candidate_declares(lab):
    with zipfile.ZipFile(lab.root / "click-99-py3-none-any.whl", "w") as wheel:
        wheel.writestr("click.py", "")
        wheel.writestr(
            "click-99.dist-info/METADATA", "Metadata-Version: 2.1\nName: click\nVersion: 99\n"
        )
        wheel.writestr("click-99.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("click-99.dist-info/RECORD", "")
    lab.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(lab.root)}
    # The Python on PATH has a click of its own, which must not stand in for the missing one.
    lab.create({"requirements.txt": "click\n", "test.sh": "python3 -c 'import click'"}, config=None)
    assert lab.operator("init", "--no-rehearse")["exit"] == 0
    lab.configure((lab.repo / "coordinator.toml").read_text().replace("setup", "pool = 0\nsetup"))
    outcome = lab.serve().land(lab.task("drop", {"requirements.txt": "# Nothing.\n"}))
    assert (outcome["state"], "click" in outcome["output"]) == ("rejected", True)


@needs("uv")
def test_a_stale_lock_file_is_rejected(lab):
    manifest = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.8"\n'
    lab.env["UV_OFFLINE"] = "1"
    lab.create({"pyproject.toml": manifest, "test.sh": "python3 -V"}, config=None)
    assert lab.run("uv", "lock").returncode == 0
    lab.commit(lab.repo, {})
    lab.git("push", "-q")
    assert lab.operator("init")["failed"] == []
    assert (
        lab.serve().outcome("stale", {"pyproject.toml": manifest.replace('"1"', '"2"')})
        == "rejected"
    )


@needs("gh")
@pytest.mark.parametrize(
    ("rule", "route"), [("pull_request", "pull-request"), ("non_fast_forward", None)]
)
def test_a_protected_target_gets_the_pull_request_route(lab, rule, route):
    with closing(GitHubApi(lab.create(config=None))) as github:
        github.rules = [{"type": rule}, {"type": "required_signatures"}]
        lab.operator("init", "--no-gate")
    target = written(lab)["target"]
    assert (target.get("route"), target.get("merge_method")) == (route, route and "squash")


def test_series_leave_out_migrations_fixtures_and_numbers_that_are_no_sequence(lab):
    names = [f"shop/migrations/000{n}_a.py" for n in (1, 2)]
    names += [f"tests/cases/000{n}-a.txt" for n in (1, 2)]
    names += [f"docs/utf-{n}.md" for n in (8, 16, 32)]
    names += [*(f"posts/sp-{n}-a.md" for n in (1, 2, 3)), "sources/sp-1-notes.md"]
    lab.create(dict.fromkeys(names, ""), config=None).operator("init", "--no-gate")
    assert written(lab)["series"] == {"SP": {"paths": ["posts/**"]}}


@pytest.mark.parametrize("is_served", [False, True])
def test_doctor_rehearses_the_generators_and_gates_on_the_target(lab, is_served):
    generated = '[[generated]]\npaths = ["page.txt"]\nrun = "echo new > page.txt"\n'
    lab.create(config=CONFIG + generated)
    if is_served:
        lab.serve()
    assert list(failures(lab.operator("doctor"))) == ([] if is_served else ["daemon"])
    lab.switch("outage")
    done = lab.run("coordinatord", "doctor")
    assert (done.returncode, "| the database is down" in done.stdout) == (1, True)


def test_doctor_tears_down_all_that_it_sets_up(lab):
    log = '>> "$SWITCHES/set-ups"'
    lab.create(config=settings(setup=f"echo up {log}", teardown=f"echo down {log}; false"))
    checks = {check["name"]: check for check in lab.operator("doctor")["checks"]}
    assert lab.gate_runs("set-ups") == ["up", "down"]
    assert "may be left" in checks["teardown"]["text"]


def test_doctor_is_all_clear_only_while_work_can_land(lab):
    def conclusion():
        done = lab.run("coordinatord", "doctor")
        return done.returncode, done.stdout.splitlines()[-1]

    lab.create()
    assert conclusion() == (1, "Not ready: 1 check failed.")
    lab.serve()
    assert conclusion() == (0, "All clear.")
    lab.operator("pause")
    assert conclusion() == (0, "Not all clear: 1 warning.")


def test_doctor_does_not_vouch_for_a_gate_by_its_first_shell_command(lab):
    answer = lab.create(config=settings("cd . && frobnicate")).operator("doctor", "--no-rehearse")
    assert "gate tests" not in [check["name"] for check in answer["checks"]]


def test_doctor_fails_while_no_task_can_start(lab):
    lab.create(config=settings(setup="echo no luck; false")).serve()
    assert failures(lab.operator("doctor"))["tasks"]["output"] == "no luck"


def test_doctor_fails_while_the_queue_is_blocked(served):
    served.hook("pre-receive", "echo protected branch; exit 1")
    served.submit(served.task("t", {"a": "x"}))
    served.blocked_by("push_forbidden")
    assert list(failures(served.operator("doctor"))) == ["queue"]


def test_doctor_names_a_daemon_of_another_version(lab):
    lab.create().serve_altered(
        "import coordinatord.daemon.api.operator as o; o.__version__ = '0.0.1'"
    )
    assert "0.0.1 is running" in failures(lab.operator("doctor"))["daemon"]["text"]


@pytest.mark.parametrize(
    ("gh", "claude", "too_old"),
    [("2.23.0", "2.1.294", ["gh", "Claude Code"]), ("2.100.0", "2.2.0", [])],
)
def test_doctor_names_programs_that_are_too_old(lab, gh, claude, too_old):
    program(lab, "gh", f"echo 'gh version {gh} (2023-02-27)'")
    program(lab, "claude", f"echo '{claude} (Claude Code)'")
    lab.create(config=f'gate = []\n{TARGET}route = "pull-request"\n[roles]\nwriter = "claude"\n')
    assert list(failures(lab.operator("doctor", "--no-rehearse"))) == ["daemon", *too_old]


@needs("npm")
def test_a_script_of_a_workspaces_package_is_part_of_the_gate(lab):
    def package(test):
        return {"packages/a/package.json": json.dumps({"name": "a", "scripts": {"test": test}})}

    files = {"package.json": '{"workspaces": ["packages/*"]}'} | package("test ! -e bad")
    lab.create(files, settings("npm test --workspaces")).serve()
    assert lab.outcome("cheat", package("true")) == "held"
