"""The clean room with real package managers and compilers. None of them needs a registry here."""

import json
import sys

import pytest

from coordinatord import toolchains
from coordinatord.toolchains.base import Project

from support.lab import needs, settings, write

PYPROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.9"\n'
PACKAGE = {"package.json": '{"name": "shop"}'}


@pytest.mark.parametrize(
    ("command", "files", "is_known"),
    [
        ("npm ci", PACKAGE, True),
        ("cd web && CI=1 npm ci --no-audit", {"web/package.json": "{}"}, True),
        ("npm ci", {"package.json": '{"scripts": {"prepare": "husky"}}'}, True),
        ("npm ci", {"package.json": '{"scripts": {"prepare": "pnpm exec husky"}}'}, True),
        ("npm ci", {"package.json": '{"scripts": {"postinstall": "node build.js"}}'}, False),
        ("npm ci", {"package.json": '{"dependencies": {"a": "file:a"}}'}, False),
        ("npm ci && npm run build", PACKAGE, False),
        ("uv sync --frozen", {"pyproject.toml": PYPROJECT, "uv.lock": ""}, True),
        ("uv sync", {"pyproject.toml": '[project]\ndynamic = ["version"]', "uv.lock": ""}, False),
        ("pip install -r requirements.txt", {"requirements.txt": "click"}, True),
        ("pip install -r requirements.txt", {"requirements.txt": "./local"}, False),
        ("pip install .", {"pyproject.toml": PYPROJECT}, False),
        ("make setup", {"Makefile": ""}, False),
    ],
)
def test_a_set_ups_inputs_are_claimed_to_be_known_only_where_they_are(
    tmp_path, command, files, is_known
):
    write(tmp_path, files)
    assert (toolchains.setup_inputs(command, Project(tmp_path, files)) is not None) == is_known


def activate_virtualenv(lab):
    venv = lab.root / "venv"
    assert lab.run(sys.executable, "-m", "venv", venv, cwd=lab.root).returncode == 0
    lab.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{lab.env['PATH']}"}
    return venv


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files}


@needs("npm")
def test_npm_installs_once_and_a_removed_package_is_gone_at_once(lab):
    workspace = {"name": "shop", "workspaces": ["packages/*"]}
    files = {"package.json": json.dumps(workspace), ".gitignore": "node_modules\n"}
    files |= {"packages/cart/package.json": '{"name": "cart"}', "packages/cart/index.js": ""}
    installed_at = "console.log(fs.statSync('node_modules').birthtimeMs)"
    gate = f'node -e "require(\'cart\'); {installed_at}" >> "$SWITCHES/installs"'
    install = "npm install --offline --no-package-lock --no-audit"
    lab.create(files, settings(gate, setup=install)).serve()
    for name in "ab":
        lab.landed(name, {name: "x"})
    assert len(set(lab.gate_runs("installs"))) == 1
    assert lab.outcome("rename", {"packages/cart/package.json": '{"name": "basket"}'}) == "rejected"


@needs("poetry")
def test_poetry_leaves_the_active_virtualenv_alone(lab):
    venv = activate_virtualenv(lab)
    files = {"pyproject.toml": PYPROJECT, "shop/__init__.py": "price = 1", ".gitignore": ".venv\n"}
    gate = "poetry run python -I -c 'import shop; assert shop.price'"
    lab.create(files, settings(gate, setup="poetry install"))
    assert lab.run("poetry", "install").returncode == 0
    lab.commit(lab.repo, {})
    lab.git("push", "-q")
    before = contents(venv)
    free = lab.serve().task("free", {"shop/__init__.py": "price = 0"})
    assert lab.land(free)["state"] == "rejected"
    assert lab.outcome("dearer", {"shop/__init__.py": "price = 2"}) == "landed"
    own_code = "python -I -B -c 'import shop; assert shop.price == 0'"
    assert lab.shim("evidence", "--run", own_code, cwd=free)["status"] == 0
    assert contents(venv) == before


def test_pip_in_a_gate_sees_the_operators_packages_and_changes_none(lab):
    venv = activate_virtualenv(lab)
    write(next(venv.glob("lib/*/site-packages")), {"operators_package.py": ""})
    metadata = {
        "METADATA": "Name: extra\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\n",
        "RECORD": "",
    }
    wheel = {f"wheel/extra-1.dist-info/{name}": text for name, text in metadata.items()}
    gate = """
        python -c 'import operators_package'
        if test -e install; then
            (cd wheel; python -m zipfile -c "$TMPDIR/extra-1-py3-none-any.whl" *)
            pip install --no-index "$TMPDIR"/*.whl
        fi
        test ! -e uses-extra || python -c 'import extra'
    """
    lab.create(wheel | {"wheel/extra.py": ""}, settings(gate))
    before = contents(venv)
    declared = lab.serve().task("declared", {"install": "", "uses-extra": ""})
    assert lab.call("check", declared)["state"] == "passed"
    assert lab.outcome("undeclared", {"uses-extra": ""}) == "rejected"
    assert contents(venv) == before


@needs("cargo")
def test_cargo_keeps_its_build_cache_and_still_sees_every_change(lab):
    files = {
        "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\n',
        "src/lib.rs": "#[test] fn price() { assert!(1 == 1) }",
        ".gitignore": "target\nCargo.lock\n",
    }
    lab.create(
        files, settings('cargo test --lib --offline 2>&1 | tee -a "$SWITCHES/cargo"')
    ).serve()
    for name in "ab":
        lab.landed(name, {name: "x"})
    assert lab.gate_runs("cargo").count("Compiling") == 1
    broken = {"src/lib.rs": "#[test] fn price() { assert!(1 == 2) }"}
    assert lab.outcome("broken", broken) == "rejected"
