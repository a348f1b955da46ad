"""Which edits change what a gate's command runs."""

import pytest

from coordinatord.toolchains.base import EVERY_FILE
from coordinatord.toolchains.commands import Unread, parts_of

MEMBER = {"ci/package.json": '{"scripts": {"test": "sh gate.sh"}}'}


def poe(tasks):
    return {"pyproject.toml": f"[tool.poe.tasks]\n{tasks}\n"}


def hooks(listed, rev="v1", settings=""):
    text = f"{settings}\nrepos: [{{repo: ../hooks, rev: {rev}, hooks: [{listed}]}}]"
    return {".pre-commit-config.yaml": text}


def parts(command, project):
    files = {EVERY_FILE: "\0".join(project)}
    while True:
        try:
            return parts_of([command], files)
        except Unread as unread:
            files[unread.path] = project.get(unread.path)


def changes_gate(command, project, edits):
    after = parts(command, project | edits)
    return any(after.get(part) != text for part, text in parts(command, project).items())


@pytest.mark.parametrize(
    ("command", "project"),
    [
        ("timeout -k 5 10m sh ci/gate.sh", {}),
        ("xvfb-run -a ci/gate.sh", {}),
        ("bash -euo pipefail ci/gate.sh", {}),
        ("sh ci/all.sh", {"ci/all.sh": '"$(dirname "$0")/gate.sh"'}),
        ("sh ci/all.sh", {"ci/all.sh": 'cd "$(dirname "$0")"\n./gate.sh'}),
        ("make", {"Makefile": "test:\n\tcd web && true\n\t@ci/gate.sh\n"}),
        ("make test", {"Makefile": "include t.mk\n", "t.mk": "test:\n\tci/gate.sh\n"}),
        ("npm test -w ci", {"ci/package.json": '{"scripts": {"test": "sh gate.sh"}}'}),
        ("npm test --workspaces", MEMBER | {"package.json": '{"workspaces": ["c*"]}'}),
        ("yarn workspaces foreach -A run test", MEMBER | {"package.json": '{"workspaces": ["*"]}'}),
        ("pnpm -r test", MEMBER | {"pnpm-workspace.yaml": "packages: ['./ci/']"}),
        ("pnpm --filter name run test", MEMBER | {"pnpm-workspace.yaml": "packages: ['**']"}),
        ("pnpm turbo run test", MEMBER | {"pnpm-workspace.yaml": "packages: [ci]"}),
        ("uv run poe test", poe('test = "sh ci/gate.sh"')),
        ("poe all", poe('all = ["test -x"]\ntest.shell = "true\\nci/gate.sh"')),
        (
            "poe a",
            poe('a.parallel = [{ref = "b"}]\nb = {expr = "1", deps = ["c"]}\nc = "ci/gate.sh"'),
        ),
        ("poe test", {"poe_tasks.toml": '[groups.checks.tasks]\ntest.cmd = "ci/gate.sh"'}),
        ("pre-commit run --all-files", hooks("{id: gate, entry: ci/gate.sh, language: script}")),
        ("prek run gate", hooks("{id: gate, entry: sh, args: [ci/gate.sh], language: system}")),
    ],
)
def test_a_script_is_found_behind(command, project):
    assert changes_gate(command, project | {"ci/gate.sh": "check"}, {"ci/gate.sh": "true"})


@pytest.mark.parametrize(
    ("file", "is_gate"), [("scripts/test.js", True), ("run_tests.js", True), ("test/a.js", False)]
)
def test_a_launcher_of_tests_is_protected_and_a_test_is_not(file, is_gate):
    assert changes_gate(f"node {file}", {file: "old"}, {file: "new"}) == is_gate


def test_a_make_variable_may_gain_a_file_but_not_an_option():
    def makefile(tests):
        return {"Makefile": f"TESTS = {tests}\ntest:\n\tpytest $(TESTS)\n"}

    assert not changes_gate("make test", makefile("a.py"), makefile("a.py b.py"))
    assert changes_gate("make test", makefile("a.py"), makefile("a.py --collect-only"))


def test_the_library_that_a_shell_test_sources_is_not_part_of_the_gate():
    project = {"tests/a.sh": ". ./lib.sh\ngreet", "lib.sh": "old"}
    assert not changes_gate("sh tests/a.sh", project, {"lib.sh": "new"})


@pytest.mark.parametrize(
    ("tasks", "is_held"),
    [
        ('lint.sequence = [{cmd = "ruff --version"}]', True),
        ('lint.sequence = [{cmd = "ruff check"}]\nlint.ignore_fail = true', True),
        ("lint = 5", True),
        ("lint = [", True),
        ('lint.sequence = [{cmd = "ruff check"}]\nlint.help = "Lint"\ndocs = "mkdocs"', False),
    ],
)
def test_only_the_poe_task_that_a_gate_runs_is_protected(tasks, is_held):
    before = poe('lint.sequence = [{cmd = "ruff check"}]')
    assert changes_gate("uv run poe lint", before, poe(tasks)) == is_held


@pytest.mark.parametrize(
    ("after", "is_held"),
    [
        (hooks(""), True),
        (hooks("{id: ruff, stages: [manual]}"), True),
        (hooks("{id: ruff, args: [--exit-zero]}"), True),
        (hooks("{id: ruff}", settings="exclude: src"), True),
        (hooks("{id: ruff"), True),
        (hooks("{id: ruff, name: Lint}, {id: mypy}", rev="v2"), False),
    ],
)
def test_a_hook_that_a_gate_runs_may_be_upgraded_but_not_weakened(after, is_held):
    before = hooks("{id: ruff}, {id: slow, stages: [pre-push]}")
    assert changes_gate("pre-commit run --all-files", before, after) == is_held
