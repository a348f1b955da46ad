"""Each test runner, with the real tool on a tiny project."""

import os
import re
import subprocess
import sys
import sysconfig
from typing import NamedTuple

import pytest

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.runners import TestResults, TestWatcher, plain_name

from support.lab import eventually, needs, write


class Finished(NamedTuple):
    status: int
    output: str
    results: TestResults


class Checkout:
    """A project whose tests leave a file in `marks` to show that they ran."""

    def __init__(self, root):
        self.root, self.folder, self.marks = root, root / "checkout", root / "marks"
        self.files = set()
        self.marks.mkdir()
        self.environment = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "MARKS": str(self.marks),
            "PYTHONDONTWRITEBYTECODE": "1",
            "GOPROXY": "off",
            "GOTOOLCHAIN": "local",
            "CARGO_NET_OFFLINE": "true",
            "CARGO_TARGET_DIR": str(root / "target"),
            "npm_config_update_notifier": "false",
        }

    def write(self, files):
        write(self.folder, files)
        self.files.update(files)

    def watcher(self, only=None, junit=()):
        project = Project(self.folder, self.files)
        return TestWatcher(project, self.root / "scratch space", self.environment, only, junit)

    def start(self, command, variables):
        for mark in self.marks.iterdir():
            mark.unlink()
        return subprocess.Popen(
            ["sh", "-c", command],
            cwd=self.folder,
            env=os.environ | self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run(self, command, only=None, junit=()):
        watcher, output = self.watcher(only, junit), ""
        with self.start(command, watcher.variables) as process:
            for line in process.stdout:
                output += line
                watcher.read_line(line)
                watcher.results()
        watcher.read_reports()
        print(output)
        return Finished(process.returncode, output, watcher.results())

    def run_and_compare(self, command):
        """Run in full, and check that the status and the output are as they are unwatched."""
        with self.start(command, {}) as process:
            unwatched = process.stdout.read()
        finished = self.run(command)
        assert finished.status == process.returncode
        assert comparable(finished.output) == comparable(unwatched)
        return finished.results

    def marked(self):
        return {mark.name for mark in self.marks.iterdir()}


def comparable(output):
    """Leave out times, and the order of files that run in parallel."""
    return sorted(re.sub(r" ?\(?\d[\d.:]* ?m?s?\)?", "", output).splitlines())


def outcomes(results):
    return set(results.failed), results.passed, results.skipped


def headline(results, test_id):
    return results.failed[test_id].splitlines()[0]


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


# pytest

PYTHON = {
    "Makefile": "test:\n\t@pytest\n",
    "pytest.ini": "[pytest]\n",
    "tests/test_a.py": """\
import os, pathlib, pytest

@pytest.mark.parametrize("n", [1, 2])
def test_b(n):
    pathlib.Path(os.environ["MARKS"], f"b{n}").touch()
    assert n == 1

@pytest.mark.skip
def test_later(): pass
""",
    "tests/test_other.py": """\
import os, pathlib
pathlib.Path(os.environ["MARKS"], "other").touch()
def test_other(): pass
""",
}
GOOD, BAD = "tests/test_a.py::test_b[1]", "tests/test_a.py::test_b[2]"
PYTHON_OUTCOMES = (
    {BAD},
    {GOOD, "tests/test_other.py::test_other"},
    {"tests/test_a.py::test_later"},
)


@needs("make")
def test_pytest_is_read_behind_make_and_prints_the_same(checkout):
    checkout.write(PYTHON)
    results = checkout.run_and_compare("make test")
    assert outcomes(results) == PYTHON_OUTCOMES
    assert headline(results, BAD) == "assert 2 == 1"
    assert results.files[BAD] == "tests/test_a.py"


@needs("uv")
def test_pytest_is_read_behind_uv_with_xdist(checkout):
    checkout.write(PYTHON)
    command = f"uv run --offline --no-project --python {sys.executable} python -m pytest -n 1"
    assert outcomes(checkout.run(command).results) == PYTHON_OUTCOMES


@pytest.mark.parametrize("command", ["pytest -x -n 2", "cd tests && pytest test_*.py"])
def test_a_pytest_probe_imports_only_the_wanted_files(checkout, command):
    checkout.write(PYTHON)
    results = checkout.run(command, [BAD, "tests/test_a.py::test_gone", "gone.py::test"]).results
    assert outcomes(results) == ({BAD}, set(), set())
    assert checkout.marked() == {"b2"}


def test_a_pytest_probe_says_which_files_it_loaded(checkout):
    tests = {
        f"test_{name}.py": f"import {name}\ndef test_it(): pass\n" for name in ("used", "other")
    }
    checkout.write(tests | {"used.py": "", "other.py": ""})
    results = checkout.run("pytest", ["test_used.py::test_it"]).results
    assert results.loaded == {"test_used.py", "used.py"}
    assert (results.planned, results.share_done) == (1, 1)


def test_a_pytest_probe_for_another_runner_runs_nothing_and_passes(checkout):
    checkout.write(PYTHON)
    status, _, results = checkout.run("pytest", ["a.test.js > adds"])
    assert (status, results.has_runner, checkout.marked()) == (0, True, set())


@pytest.mark.parametrize("file", ["tests/test_broken.py", "tests/conftest.py"])
def test_a_python_file_that_does_not_import_is_a_test(checkout, file):
    checkout.write(PYTHON | {file: "import nowhere\n"})
    assert "nowhere" in headline(checkout.run("pytest").results, file)
    checkout.write({file: ""})
    assert outcomes(checkout.run("pytest", [file]).results) == (set(), {file}, set())


@pytest.mark.parametrize(
    "command",
    ["python -I -m pytest", "PYTHONPATH=src pytest", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest"],
)
def test_pytest_passes_where_the_plugin_cannot_load(checkout, command):
    checkout.write(PYTHON)
    assert checkout.run(f"{command} tests/test_other.py").status == 0


@pytest.mark.parametrize("only", [None, ["test_outer.py::test_outer"]])
def test_a_nested_pytest_is_neither_counted_nor_narrowed(checkout, only):
    outer = "import os\ndef test_outer(): assert os.system('pytest tests')\n"
    checkout.write(PYTHON | {"test_outer.py": outer})
    results = checkout.run("pytest test_outer.py", only).results
    assert outcomes(results) == (set(), {"test_outer.py::test_outer"}, set())


def test_a_failure_is_known_while_the_run_goes_on(checkout):
    waits = "import os, time\ndef test_z():\n    while not os.path.exists('go'): time.sleep(0.02)\n"
    checkout.write(PYTHON | {"tests/test_z.py": waits})
    watcher = checkout.watcher()
    with checkout.start("pytest", watcher.variables) as process:
        try:
            eventually(lambda: BAD in watcher.results().failed)
            assert process.poll() is None
        finally:
            checkout.write({"go": ""})
            process.communicate()


# vitest, jest and node --test

SUITE = """
const mark = (name) => fs.writeFileSync(`${process.env.MARKS}/${name}`, '');
describe('sums', () => {
  it('adds (1+1)', () => { mark('adds'); });
  it('fails', () => { mark('fails'); throw new Error('2 is not 3'); });
  it.skip('later', () => {});
});
"""
NODE_RUNNERS = [
    pytest.param("vitest run --globals", "import fs from 'fs';", marks=needs("vitest")),
    pytest.param("jest", "const fs = require('fs');", marks=needs("jest")),
    pytest.param(
        "node --test",
        "const fs = require('fs'); const { describe, it } = require('node:test');",
        marks=needs("node"),
    ),
]
ADDS, FAILS = "a.test.js > sums > adds (1+1)", "a.test.js > sums > fails"


def node_project(command, imports):
    other = "fs.writeFileSync(`${process.env.MARKS}/other`, ''); it('other', () => {});"
    return {
        "package.json": f'{{"scripts": {{"test": "{command}"}}}}',
        "a.test.js": imports + SUITE,
        "other.test.js": imports + other,
        "broken.test.js": "throw new Error('cannot load');",
    }


@needs("npm")
@pytest.mark.parametrize(("command", "imports"), NODE_RUNNERS, ids=["vitest", "jest", "node"])
def test_a_node_runner_is_read_behind_npm_and_probed(checkout, command, imports):
    checkout.write(node_project(command, imports))
    status, _, results = checkout.run("npm test")
    assert status == 1
    assert outcomes(results) == (
        {FAILS, "broken.test.js"},
        {ADDS, "other.test.js > other"},
        {"a.test.js > sums > later"},
    )
    assert headline(results, FAILS) == "Error: 2 is not 3"
    assert "cannot load" in headline(results, "broken.test.js")
    assert results.files[FAILS] == "a.test.js"

    checkout.write({"broken.test.js": imports + "it('mended', () => { throw 1; });"})
    status, _, results = checkout.run(command, [ADDS, "broken.test.js", "a.test.js > gone"])
    assert outcomes(results) == (set(), {ADDS, "broken.test.js"}, set())
    assert (status, checkout.marked()) == (0, {"adds"})

    checkout.write({"test_a.py": ""})
    status, _, results = checkout.run(command, ["test_a.py::test_b"])
    assert (status, results.has_runner, checkout.marked()) == (0, True, set())


@pytest.mark.parametrize(("command", "imports"), NODE_RUNNERS, ids=["vitest", "jest", "node"])
def test_a_node_runner_prints_the_same_and_nested_runs_do_not_count(checkout, command, imports):
    nested = """it('outer', async () => {
      const { NODE_TEST_CONTEXT, ...env } = process.env;
      const { status } = require('child_process').spawnSync('node', ['--test', 'in.js'], { env });
      if (status !== 1) throw new Error('the nested run changed');
    });"""
    inner = "require('node:test')('inner', () => { throw 1; });"
    checkout.write({"package.json": "{}", "a.test.js": imports + nested, "in.js": inner})
    coverage = " --experimental-test-coverage" if command == "node --test" else ""
    # Whether a test is listed as slow depends on its time.
    results = checkout.run_and_compare(f"{command}{coverage} 2>&1 | grep -v 'outer\\|^Time'")
    assert outcomes(results) == (set(), {"a.test.js > outer"}, set())


@needs("node")
def test_node_test_reports_subtests_hooks_and_errors_outside_tests(checkout):
    imports = "import test, { before, describe, it } from 'node:test';"
    tests = """
    test('a', async (t) => { await t.test('bad', () => { throw 1; }); await t.test('good'); });
    describe('b', () => { before(() => { throw new Error('no database'); }); it('c'); });
    """
    late = "test('a', () => {}); throw new Error('late');"
    checkout.write({"a.test.mjs": imports + tests, "late.test.mjs": imports + late})
    results = checkout.run("node --test").results
    assert {"a.test.mjs > a > bad", "a.test.mjs > b", "late.test.mjs"} <= set(results.failed)
    status, _, results = checkout.run("node --test", ["a.test.mjs > a > good"])
    assert (status, outcomes(results)) == (0, (set(), {"a.test.mjs > a > good"}, set()))


# go test

GO = {
    "go.mod": "module example.com/m\n\ngo 1.20\n",
    "a/a_test.go": """\
package a

import ("os"; "testing")

func TestGood(t *testing.T) { os.WriteFile(os.Getenv("MARKS")+"/good", nil, 0o600) }
func TestBad(t *testing.T) { t.Run("case", func(t *testing.T) { t.Error("2 is not 3") }) }
func TestLater(t *testing.T) { t.Skip() }
""",
    "b/b_test.go": 'package b\n\nimport "testing"\n\nfunc TestGood(t *testing.T) { nowhere() }\n',
}
GO_A, GO_B = "example.com/m/a", "example.com/m/b"


@needs("go")
def test_go_test_prints_the_same_and_names_failures(checkout):
    checkout.write(GO)
    results = checkout.run_and_compare("go test ./...")
    assert set(results.failed) == {f"{GO_A}.TestBad", GO_B}
    assert headline(results, f"{GO_A}.TestBad") == "a_test.go:6: 2 is not 3"
    assert "undefined: nowhere" in headline(results, GO_B)
    assert results.files[f"{GO_A}.TestBad"] == "a/a_test.go"


@needs("go", "make")
@pytest.mark.parametrize("flag", ["-v", "-json"])
def test_verbose_go_test_names_every_test(checkout, flag):
    checkout.write(GO | {"Makefile": f"test:\n\tgo test {flag} ./...\n"})
    results = checkout.run("make test").results
    expected = {f"{GO_A}.TestBad", GO_B}, {f"{GO_A}.TestGood"}, {f"{GO_A}.TestLater"}
    assert outcomes(results) == expected
    assert headline(results, f"{GO_A}.TestBad") == "a_test.go:6: 2 is not 3"


@needs("go")
def test_a_go_probe_builds_only_the_wanted_packages(checkout):
    checkout.write(GO)
    results = checkout.run("go test ./...", [f"{GO_A}.TestBad", f"{GO_A}.TestGone"]).results
    assert (outcomes(results), checkout.marked()) == (({f"{GO_A}.TestBad"}, set(), set()), set())
    assert set(checkout.run("go test ./...", [GO_B]).results.failed) == {GO_B}
    assert checkout.run("go test ./...", [BAD]).status == 0
    checkout.write({"b/b.go": "package b\n\nfunc nowhere() {}\n"})
    assert outcomes(checkout.run("go test ./...", [GO_B]).results) == (set(), {GO_B}, set())


@needs("go")
def test_go_test_inside_a_pytest_test_is_not_counted(checkout):
    checkout.write(GO | {"test_go.py": "import os\ndef test_go(): os.system('go test ./b')\n"})
    assert outcomes(checkout.run("pytest -s").results) == (set(), {"test_go.py::test_go"}, set())


# cargo test

RUST = """\
#[cfg(test)]
mod tests {
    #[test]
    fn good() { std::fs::write(std::env::var("MARKS").unwrap() + "/good", "").unwrap(); }
    #[test]
    fn good_not() { assert_eq!(2, 3); }
    #[test]
    #[ignore = "slow"]
    fn later() {}
}
"""
CARGO = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n',
    "Makefile": "test:\n\tcargo test --no-fail-fast\n",
    "src/lib.rs": "/// ```\n/// shop::add();\n/// ```\npub fn add() {}\n" + RUST,
}


@needs("cargo", "make")
def test_cargo_test_is_read_behind_make_and_probed(checkout):
    checkout.write(CARGO)
    bad, doctest = "tests::good_not", "src/lib.rs - add"
    results = checkout.run("make test").results
    assert outcomes(results) == ({bad}, {"tests::good", doctest}, {"tests::later"})
    assert headline(results, bad) == "assertion `left == right` failed"
    assert results.files[bad] == "src/lib.rs"
    assert set(checkout.run_and_compare("cargo test -q -- --test-threads=1").failed) == {bad}

    status, _, results = checkout.run("cargo test -q", ["tests::good", "tests::gone"])
    assert (status, outcomes(results)) == (0, (set(), {"tests::good"}, set()))
    assert outcomes(checkout.run("make test", [bad, doctest]).results) == ({bad}, {doctest}, set())
    assert checkout.marked() == set()
    assert checkout.run("cargo test", [BAD]).status == 0


@needs("cargo")
def test_a_crate_that_does_not_compile_is_a_test(checkout):
    checkout.write(CARGO | {"src/lib.rs": "pub fn add() { nowhere() }\n"})
    results = checkout.run("cargo test").results
    assert "nowhere" in headline(results, "crate shop")
    assert results.files == {"crate shop": "src/lib.rs"}
    checkout.write({"src/lib.rs": RUST})
    results = checkout.run("cargo test", ["crate shop"]).results
    assert (outcomes(results), checkout.marked()) == ((set(), {"crate shop"}, set()), set())


# Other runners, and what all share

REPORT = """<testsuites><testsuite><testsuite>
<testcase classname="Cart" name="adds" file="report.txt"/>
<testcase classname="Cart" name="fails"><failure message="2 is not 3">at Cart</failure></testcase>
</testsuite></testsuite><testcase classname="Cart" name="later"><skipped/></testcase></testsuites>
"""


def test_only_the_junit_reports_of_this_run_are_read(checkout):
    checkout.write({"report.txt": REPORT, "out/old.xml": REPORT.replace("Cart", "Old")})
    command = "cp report.txt out/new.xml; echo '<testsu' > out/half.xml"
    results = checkout.run(command, junit=["out/*.xml"]).results
    assert outcomes(results) == ({"Cart::fails"}, {"Cart::adds"}, {"Cart::later"})
    assert headline(results, "Cart::fails") == "2 is not 3"
    assert results.files == {"Cart::adds": "report.txt"}


def test_a_probe_lists_its_tests_for_a_rerun_command(checkout):
    checkout.write({"README": ""})
    _, output, results = checkout.run('echo "$COORDINATORD_TESTS"', ["b", "a c"])
    assert (output, results.has_runner) == ("a c\nb\n", False)


def test_variables_are_extended_and_not_replaced(checkout, monkeypatch):
    monkeypatch.setenv("NODE_OPTIONS", "--no-warnings")
    checkout.write({"a.py": "", "package.json": "{}"})
    checkout.environment["PYTHONPATH"] = "src"
    variables = checkout.watcher().variables
    assert variables["PYTHONPATH"].endswith(":src")
    assert variables["NODE_OPTIONS"].startswith("--no-warnings ")
    checkout.environment["NODE_OPTIONS"] = None
    assert "--no-warnings" not in checkout.watcher().variables["NODE_OPTIONS"]


@pytest.mark.parametrize(
    ("test_id", "name"),
    [
        ("tests/test_a.py::TestCart::test_b[a.js > x::y]", "test_b"),
        ("src/a.test.ts > sums > adds Cart::total (twice)", "adds Cart::total (twice)"),
        ("example.com/m/a.TestTotal", "TestTotal"),
        ("cart::tests::adds", "adds"),
        ("src/lib.rs - Cart::add", "add"),
        ("com.shop.CartTest::adds(int)[1]", "adds"),
        ("tests/test_a.py", "tests/test_a.py"),
    ],
)
def test_a_plain_name_is_the_one_in_the_source(test_id, name):
    assert plain_name(test_id) == name
