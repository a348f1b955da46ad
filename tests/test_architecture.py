"""Imports point one way, and each outside world is touched in one place."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A module may import its own layer and those below it.
LAYERS = [
    "cli __main__",
    "demo daemon",
    "server",
    "api",
    "services doctor agents.plan views.plan",
    "tasks agents.advice",
    "landing agents.review",
    "agents tickets guard views",
    "core",
    "worktrees",
    "toolchains refusal worklog watch",
    "config store",
    "git",
    "system",
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}


def imports(package):
    """Yield each module of a package with everything that it imports, anywhere in it."""
    for path in sorted((ROOT / package).rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def rank(module):
    _, *parts = module.split(".")
    return RANKS.get(".".join(parts[:2]), RANKS.get(parts[0]))


def test_the_shim_never_imports_the_daemon():
    assert [pair for pair in imports("agents_shim") if pair[1].startswith("coordinatord")] == []


def test_no_module_imports_a_layer_above_its_own():
    ours = [pair for pair in imports("coordinatord") if pair[1].startswith("coordinatord.")]
    assert [(module, name) for module, name in ours if rank(name) < rank(module)] == []


@pytest.mark.parametrize(
    ("library", "homes"),
    [("sqlite3", {"store"}), ("git", {"git"}), ("subprocess", {"system"})],
)
def test_a_library_is_imported_only_at_home(library, homes):
    users = {m for m, name in imports("coordinatord") if name.split(".")[0] == library}
    assert {module.split(".")[1] for module in users} == homes


def test_the_planner_imports_nothing_that_could_do_io():
    own = "coordinatord.landing.planner."
    used = {n for m, n in imports("coordinatord") if m.startswith(own) and not n.startswith(own)}
    pure = "__future__ collections dataclasses enum itertools math typing"
    assert {name.split(".")[0] for name in used} == set(pure.split())
