"""Which edits change what a gate's command runs."""

import pytest

from coordinatord.toolchains.base import EVERY_FILE
from coordinatord.toolchains.commands import Unread, parts_of

MEMBER = {"ci/package.json": '{"scripts": {"test": "sh gate.sh"}}'}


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
