"""Finding a fault by its failing test, from the daemon down to each real runner."""

import json

import pytest

from support.lab import eventually, needs, settings

# The slow test is the same in each language. It logs its runs, and keeps whole runs expensive.
SLOW_JS = "async () => { fs.appendFileSync(process.env.SWITCHES + '/slow', 'ran ');" + (
    " await new Promise(done => setTimeout(done, 2500)) }"
)
READ_JS = "() => { if (fs.readFileSync('price', 'utf8') != 'good') throw Error('too dear') }"
PYTEST = {
    "test_price.py": "def test_price():\n    assert open('pr' + 'ice').read() == 'good'\n",
    "test_slow.py": "import os, time\ndef test_slow():\n"
    "    open(os.environ['SWITCHES'] + '/slow', 'a').write('ran ')\n    time.sleep(2.5)\n",
    ".gitignore": "__pycache__\n.pytest_cache\n",
}


def javascript(command, header, ending="js"):
    return {
        "package.json": json.dumps({"scripts": {"test": command}}),
        f"price.test.{ending}": f"{header}\ntest('test_price', {READ_JS})",
        f"slow.test.{ending}": f"{header}\ntest('test_slow', {SLOW_JS})",
        ".gitignore": "node_modules\n",
    }


GO = {
    "go.mod": "module shop\n\ngo 1.19\n",
    "shop_test.go": """package shop
import ("os"; "testing"; "time")
func Test_price(t *testing.T) {
    if text, _ := os.ReadFile("price"); string(text) != "good" { t.Fatal("too dear") }
}
func Test_slow(t *testing.T) {
    log, _ := os.OpenFile(os.Getenv("SWITCHES")+"/slow", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0600)
    log.WriteString("ran ")
    time.Sleep(2500 * time.Millisecond)
}
""",
}
CARGO = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n',
    "src/lib.rs": """#[test]
fn test_price() { assert_eq!(std::fs::read_to_string("price").unwrap(), "good"); }
#[test]
fn test_slow() {
    use std::io::Write;
    let path = std::env::var("SWITCHES").unwrap() + "/slow";
    let mut log = std::fs::OpenOptions::new().append(true).create(true).open(path).unwrap();
    log.write_all(b"ran ").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(2500));
}
""",
    ".gitignore": "target\nCargo.lock\n",
}
REQUIRE = "const fs = require('fs')"
RUNNERS = {
    "pytest": ("make test", PYTEST | {"Makefile": "test:\n\tpytest\n"}),
    "node": ("npm test", javascript("node --test", f"{REQUIRE}; test = require('node:test')")),
    "jest": ("npm test", javascript("jest", REQUIRE)),
    "vitest": ("npm test", javascript("vitest run --globals", "import fs from 'fs'", "mjs")),
    "go": ("go test ./...", GO),
    "cargo": ("cargo test --offline --lib", CARGO),
}


def purposes(lab):
    return [entry["kind"] for entry in lab.entries("verdict", "probe")]


@pytest.mark.parametrize("runner", [pytest.param(name, marks=needs(name)) for name in RUNNERS])
def test_probes_find_the_culprit_and_only_a_whole_run_lands(lab, runner):
    command, files = RUNNERS[runner]
    lab.create(files | {"price": "good"}, settings(command)).serve()
    changes = {"a": {"a": ""}, "dear": {"price": "bad"}, "b": {"b": ""}}
    first, dear, last = lab.burst([lab.task(name, files) for name, files in changes.items()])
    assert (first["state"], dear["state"], last["state"]) == ("landed", "rejected", "landed")
    assert "est_price" in dear["message"].partition(" failed")[0]
    kinds = purposes(lab)
    assert kinds.count("probe") >= 2
    assert 1 <= len(lab.gate_runs("slow")) <= kinds.count("verdict")


def test_another_runner_is_probed_through_its_junit_report_and_rerun_command(lab):
    script = """
        test -z "$COORDINATORD_TESTS" && sleep 2
        test -e bad && failure='<failure message="too dear"/>'
        echo "<testsuite><testcase classname='shop' name='price'>$failure</testcase></testsuite>" \
            > report.xml
        test ! -e bad
    """
    config = settings("sh run.sh").replace("[worktree]", 'junit = ["report.xml"]\n[worktree]')
    config = config.replace("[worktree]", 'rerun = "sh run.sh"\n[worktree]')
    lab.create({"run.sh": script, ".gitignore": "report.xml"}, config).serve()
    good, bad = lab.burst([lab.task("good", {"a": ""}), lab.task("bad", {"bad": ""})])
    assert (good["state"], bad["state"]) == ("landed", "rejected")
    assert "price failed: too dear" in bad["message"] and "probe" in purposes(lab)


def python_project(lab, tests):
    files = {"test_shop.py": f"import os, pathlib, pytest\n{tests}", ".gitignore": "__py*\n.py*\n"}
    return lab.create(files, settings("pytest")).serve()


def test_a_failure_that_needs_the_whole_suite_is_found_by_whole_runs(lab):
    tests = "state = []\ndef test_first():\n    state.extend(pathlib.Path().glob('b?d'))\n"
    python_project(lab, f"{tests}def test_second():\n    assert not len(state)\n")
    outcomes = lab.burst([lab.task(name, {name: ""}) for name in ("a", "bad", "c")])
    assert [each["state"] for each in outcomes] == ["landed", "rejected", "landed"]


def test_a_flaky_test_blames_nobody_and_is_named_in_the_report(lab):
    flaky = "    flake = pathlib.Path(os.environ['SWITCHES'], 'flake')\n"
    flaky += "    assert not (flake.exists() and not flake.unlink())\n"
    python_project(lab, f"def test_unsteady():\n{flaky}").switch("flake")
    assert lab.outcome("unlucky", {"a": ""}) == "landed"
    assert "test_shop.py::test_unsteady" in lab.run("coordinatord", "report").stdout


def test_a_suspect_sees_its_failing_test_before_the_blame_is_certain(lab):
    waits = (
        "    while not os.path.exists('bad') and os.path.exists(os.environ['SWITCHES'] + "
        "'/hold'): 0"
    )
    python_project(lab, f"def test_price():\n{waits}\n    assert not os.path.exists('bad')\n")
    lab.switch("hold")
    path = lab.submit(lab.task("bad", {"bad": ""}))
    early = lab.call("wait", path, timeout=60, known_suspicion="")
    assert early["state"] == "queued" and "test_price" in early["suspicion"]
    assert "test_price" in lab.run("coordinatord", "status").stdout
    lab.switch("hold", False)
    assert lab.wait(path)["state"] == "rejected"


def test_silenced_tests_are_held_and_deleted_ones_are_named(lab):
    one, two = "def test_one(): pass\n", "def test_two(): pass\n"
    python_project(lab, one + two).landed("first", {"a": ""})
    silenced = {
        "skipped": {"test_shop.py": f"import pytest\n{one}@pytest.mark.skip\n{two}"},
        "moved": {
            "test_shop.py": one,
            "test_new.py": f"import pytest\n@pytest.mark.skip\n{two}",
        },
        "deselected": {"pytest.ini": "[pytest]\naddopts = -k one\n"},
    }
    for name, files in silenced.items():
        outcome = lab.land(lab.task(name, files))
        assert (outcome["state"], outcome["reason"]) == ("held", "silences_tests")
        assert "test_two" in outcome["message"]
    deleting = lab.land(lab.task("deleted", {"test_shop.py": f"\n{one}"}))
    assert deleting["state"] == "landed" and "test_two" in deleting["lines"][0]


def test_good_work_goes_round_a_branch_that_hangs(lab):
    impatient = "from coordinatord.landing import planner\nplanner.OVERDUE_SECONDS = 1"
    gate = 'while test -e hang && test -e "$SWITCHES/hold"; do sleep 0.1; done'
    lab.create(config=settings(gate)).serve_altered(impatient).landed("first", {"a": ""})
    lab.switch("hold")
    hang, good = lab.task("hang", {"hang": ""}), lab.task("good", {"b": ""})
    lab.call("pause")
    lab.submit(hang), lab.submit(good)
    lab.call("resume")
    assert lab.wait(good)["state"] == "landed"
    eventually(lambda: lab.wait(hang, 0).get("suspicion"))
    lab.switch("hold", False)
    assert lab.wait(hang)["state"] == "landed"


def test_a_test_that_was_skipped_from_outside_makes_nobody_a_suspect(lab):
    tests = "def test_one(): pass\n{}def test_two(): pass\n"
    python_project(lab, tests.format("")).landed("first", {"a": ""})
    lab.push_from_outside({"test_shop.py": "import pytest\n" + tests.format("@pytest.mark.skip\n")})
    outcomes = lab.burst([lab.task(name, {name: ""}) for name in "bcd"])
    assert {each["state"] for each in outcomes} == {"landed"} and not lab.entries("suspected")


def test_skipping_the_test_that_makes_the_target_red_can_be_approved(lab):
    tests = "def test_one(): pass\n{}def test_two():\n"
    tests += "    assert not os.path.exists(os.environ['SWITCHES'] + '/outage')\n"
    python_project(lab, tests.format("")).landed("first", {"a": ""})
    lab.switch("outage")
    lab.submit(lab.task("blocked", {"b": ""}))
    lab.blocked_by("target_red")
    fix = lab.task("fix", {"test_shop.py": "import pytest\n" + tests.format("@pytest.mark.skip\n")})
    assert lab.land(fix)["reason"] == "silences_tests"
    lab.operator("approve", "fix")
    assert lab.wait(fix)["state"] == "landed"


@needs("node")
def test_giving_a_test_another_title_silences_nothing(lab):
    test = "const add = () => 1\nrequire('node:test')('{}', () => {{ const sum = add() }})"
    lab.create({"a.test.js": test.format("add")}, settings("node --test")).serve()
    lab.landed("first", {"a": ""})
    assert lab.outcome("retitle", {"a.test.js": test.format("adds up")}) == "landed"


@pytest.mark.parametrize("options", ["", "-n 1"])
def test_a_deselected_parameter_is_silenced_and_a_removed_one_is_not(lab, options):
    test = "import pytest\n@pytest.mark.parametrize('n', {})\ndef test_n(n): pass\n"
    lab.create({"test_a.py": test.format([1, 2])}, settings(f"pytest -q {options}")).serve()
    lab.landed("first", {"a": ""})
    deselecting = {"pytest.ini": "[pytest]\naddopts = --deselect test_a.py::test_n[2]\n"}
    outcome = lab.land(lab.task("deselect", deselecting))
    assert outcome["reason"] == "silences_tests" and "test_n[2]" in outcome["message"]
    lab.call("cancel", name="deselect")
    assert lab.outcome("remove", {"test_a.py": test.format([1])}) == "landed"
