"""Imports point one way, each name means one thing, and each outside world has one home."""

import ast
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A folder may import only those that come after it.
FOLDERS = [
    "__main__",
    "cli",
    "demo",
    "daemon",
    "plans",
    "tasks",
    "guard",
    "landing",
    "review",
    "search",
    "models",
    "tickets",
    "worktrees",
    "toolchains",
    "views",
    "worklog",
    "config",
    "store",
    "git",
    "system",
]
# The same inside landing/, whose last modules hold what all of its parts share.
LANDING = [
    "held_work",
    "queue",
    "intake",
    "urgency",
    "engine",
    "jobs",
    "passes",
    "red_target",
    "rulings",
    "candidates",
    "admission",
    "planner",
    "gates",
    "publish",
    "forge",
    "git_settings",
    "submissions",
    "state",
    "messages",
    "skip_marks",
    "change",
    "verdicts",
]


def modules(package):
    for path in sorted((ROOT / package).rglob("*.py")):
        yield (
            ".".join(path.relative_to(ROOT).with_suffix("").parts),
            ast.parse(path.read_text("utf-8")),
        )


def imports(package):
    """Yield each module of a package with everything that it imports, anywhere in it."""
    for module, tree in modules(package):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_shim_never_imports_the_daemon():
    assert [pair for pair in imports("agents_shim") if pair[1].startswith("coordinatord")] == []


@pytest.mark.parametrize(
    ("package", "order"), [("coordinatord.", FOLDERS), ("coordinatord.landing.", LANDING)]
)
def test_imports_point_down(package, order):
    def rank(module):
        return order.index(module.removeprefix(package).split(".")[0])

    inside = [
        pair for pair in imports("coordinatord") if all(name.startswith(package) for name in pair)
    ]
    assert [(module, name) for module, name in inside if rank(name) < rank(module)] == []


def test_no_two_classes_have_one_name():
    trees = [tree for package in ("coordinatord", "agents_shim") for _, tree in modules(package)]
    names = Counter(
        node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


@pytest.mark.parametrize(
    ("library", "home"), [("sqlite3", "store"), ("git", "git"), ("subprocess", "system")]
)
def test_a_library_is_imported_only_at_home(library, home):
    users = {m for m, name in imports("coordinatord") if name.split(".")[0] == library}
    assert {module.split(".")[1] for module in users} == {home}


def test_the_planner_imports_nothing_that_could_do_io():
    own = "coordinatord.landing.planner."
    records = (own, "coordinatord.landing.verdicts.", "coordinatord.store.facts.")
    used = {
        n for m, n in imports("coordinatord") if m.startswith(own) and not n.startswith(records)
    }
    pure = "__future__ collections dataclasses enum itertools math re typing"
    assert {name.split(".")[0] for name in used} == set(pure.split())
