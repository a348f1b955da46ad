"""What is proposed from a project's files, before anything runs."""

import json

import pytest

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.proposal import Proposal

from support.lab import write

CI = ".github/workflows/ci.yml"
ACTIVATE = ". .venv/bin/activate && "


@pytest.fixture
def propose(tmp_path):
    def propose(files):
        write(tmp_path, files)
        proposal = Proposal(Project(tmp_path, files), "main", None, False, ())
        plan = proposal.set_up_plans()[0]
        proposal.setup = plan.command
        proposal.gates = {c.name: plan.command_for(c.scripts[0]) for c in proposal.choices}
        return proposal

    return propose


def job(*steps, on="pull_request", **keys):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    return {CI: json.dumps({"on": on, "jobs": {"main": {"steps": steps, **keys}}})}


def package(**scripts):
    return {"package.json": json.dumps({"scripts": scripts})}


def test_the_checks_of_ci_are_proposed_in_its_order_and_its_installs_become_the_set_up(propose):
    files = job("npm install\nnpm run build\nnpm test", "npm run lint", "npm publish")
    found = propose(files | package(build="tsc", test="mocha", lint="eslint ."))
    assert [*found.gates.values()] == ["npm run build", "npm test", "npm run lint"]
    assert [each.command for each in found.left_out] == ["npm publish"]


def test_cargo_commands_that_ci_runs_through_an_action_are_proposed_or_listed(propose):
    def cargo(command, **inputs):
        return {"uses": "actions-rs/cargo@v1", "with": {"command": command, **inputs}}

    files = job(
        cargo("test"),
        cargo("clippy", args="--tests\n-- -D warnings\n"),
        cargo("fmt", args="-- --check", toolchain="nightly"),
        cargo("publish"),
        cargo("build", **{"use-cross": "true"}),
    )
    found = propose(files | {"Cargo.toml": ""})
    assert found.gates == {
        "tests": "cargo test",
        "clippy": "cargo clippy --tests -- -D warnings",
        "fmt": "cargo +nightly fmt -- --check",
    }
    assert {each.command for each in found.left_out} == {"cargo publish", "actions-rs/cargo"}


@pytest.mark.parametrize(
    ("step", "tasks"),
    [
        ("npm run ${{ matrix.task }}", ["lint", "test", "deploy"]),
        ("${{matrix.task}}", ["npm run lint", "npm run test", "npm run deploy"]),
    ],
)
def test_each_task_of_a_matrix_is_judged_as_a_step_of_its_own(propose, step, tasks):
    matrix = {"node": ["20", "22"], "task": tasks[:1], "include": [{"task": t} for t in tasks]}
    files = job(step, strategy={"matrix": matrix})
    found = propose(files | package(test="mocha", lint="eslint .", deploy="node site.js"))
    assert [*found.gates.values()] == ["npm run lint", "npm run test"]
    assert [each.command for each in found.left_out] == ["npm run deploy"]


@pytest.mark.parametrize(
    "files",
    [
        job("npm run check", environment="production"),
        job("npm run check", services={"db": {"image": "postgres"}}),
        job("npm run check", env={"KEY": "${{ secrets.KEY }}"}),
        job("npm run check", env={"DATABASE_URL": "postgres://localhost/app"}),
        job({"run": "npm run check", "env": {"A": "${{ secrets.GITHUB_TOKEN }}"}}),
        job({"run": "npm run check", "if": "startsWith(github.ref, 'refs/tags/')"}),
        job("npm run check", on={"push": {"tags": ["v*"]}}),
        job("npm run check", on={"push": {"branches": ["live"]}}),
        job("npm run check", on="workflow_dispatch"),
        job("npm run check && ./announce"),
        job("npm run check -- ${{ matrix.flags }}"),
        job("npm run check") | package(check="tsc", postcheck="npx wrangler pages deploy"),
        job("npm run check") | package(check="run-s lint release", release="node r.js"),
        job("npm run check") | package(check='echo "$(git push)"'),
        job("npm run check") | package(check='concurrently "tsc" "npm:site"', site="surge dist"),
        job("npm run check", on={"push": {"branches-ignore": ["main"]}}),
        job("make check") | {"Makefile": "check: up\n\ttrue\nup:\n\tdocker compose up -d\n"},
        job("make check") | {"Makefile": "check:\n\tuv run python manage.py migrate\n"},
        job("sh ci/check.sh") | {"ci/check.sh": 'git push origin "a\nb"'},
        {CI: "on: [push\n"},
        {CI: "on: push\njobs: [1, {steps: 2}]\n"},
    ],
)
def test_what_may_reach_beyond_the_checkout_is_not_run(propose, files):
    found = propose(package(check="tsc") | files)
    assert not found.gates or found.unsafe_tests


@pytest.mark.parametrize(
    ("files", "can_fail"),
    [
        (job("gofmt -s -l ."), False),
        (job("golint ./..."), False),
        (job("python -m flake8 . --count --exit-zero"), False),
        (job("mypy . || true"), False),
        (job("npm run build --if-present") | package(), False),
        (job("mypy .", **{"continue-on-error": "true"}), False),
        ({".gitlab-ci.yml": "types:\n  script: mypy .\n  allow_failure: true\n"}, False),
        (package(test="echo 'No tests yet' && exit 0"), False),
        (job('test -z "$(gofmt -l .)"'), True),
        (job("mypy . || (echo failed; exit 1)"), True),
        (job("npm run build --if-present") | package(build="tsc"), True),
        (job("npm test") | package(test="echo start && mocha"), True),
        (job("make check") | {"Makefile": "check: $(OBJECTS)\n"}, True),
        (job("make check") | {"Makefile": "check: program\n\techo built\n"}, True),
    ],
)
def test_a_command_that_cannot_fail_is_no_gate(propose, files, can_fail):
    found = propose(files)
    assert (bool(found.gates), bool(found.left_out)) == (can_fail, not can_fail)


def test_a_test_script_that_publishes_is_not_even_proposed(propose):
    assert propose(package(test="mocha && npm publish")).gates == {}


@pytest.mark.parametrize(
    ("script", "option"), [("prisma migrate deploy", " --ignore-scripts"), ("husky", "")]
)
def test_an_install_script_that_reaches_a_database_is_not_run(propose, script, option):
    found = propose(package(test="mocha", postinstall=script) | {"package-lock.json": ""})
    assert found.setup == f"npm ci{option}"


def test_tests_that_need_a_service_in_ci_are_proposed_but_not_run(propose):
    found = propose(job("pytest", services={"db": {}}) | {"tests/test_a.py": ""})
    assert (found.gates, bool(found.unsafe_tests)) == ({"tests": "pytest -q"}, True)


def test_folders_variables_called_workflows_and_local_actions_are_followed(propose):
    step = {"run": "npm ci\nnpm test", "working-directory": "./web", "env": {"TZ": "UTC 0"}}
    files = {
        CI: "\ufeffon: push\r\njobs:\r\n  a:\r\n    uses: ./.github/workflows/b.yml\r\n",
        ".github/workflows/b.yml": job({"uses": "./.github/actions/c"}, on="workflow_call")[CI],
        ".github/actions/c/action.yml": json.dumps({"runs": {"steps": [step]}}),
        "web/package.json": "{}",
        "web/package-lock.json": "{}",
    }
    found = propose(files)
    assert found.setup == "cd web && npm ci && cd .."
    assert found.gates == {"tests": "cd web && export TZ='UTC 0' && npm test"}


def test_gitlab_ci_is_read(propose):
    pipeline = ".base:\n  script: [go vet ./...]\nvet:\n  extends: .base\n"
    pipeline += "ship:\n  stage: deploy\n  script: [go build]\n"
    found = propose({".gitlab-ci.yml": pipeline, "go.mod": ""})
    assert found.gates == {"tests": "go test ./...", "vet": "go vet ./..."}


def test_pytest_is_preferred_to_unittest_and_gets_the_candidate_installed(propose):
    files = {
        "Makefile": "test:\n\tpython -m unittest\n",
        "pyproject.toml": "[project.optional-dependencies]\ntest = []\ndocs = []\n",
        "tests/test_a.py": "",
        "requirements/lint.txt": "",
    }
    found = propose(files | job("pip install -U tox six -r requirements/lint.txt .", "make test"))
    assert found.gates == {"tests": f"{ACTIVATE}pytest -q"}
    assert found.setup.endswith("install -r requirements/lint.txt -e '.[test]' six pytest")


@pytest.mark.parametrize(
    ("requirements", "tests"),
    [("Django", "python3 manage.py test --noinput"), ("pytest-django", "pytest -q")],
)
def test_django_gets_its_tests_and_a_check_of_its_migrations(propose, requirements, tests):
    found = propose({"manage.py": "", "requirements.txt": requirements, "a/test_b.py": ""})
    assert found.gates == {
        "tests": ACTIVATE + tests,
        "migrations": f"{ACTIVATE}python3 manage.py makemigrations --check --dry-run",
    }


@pytest.mark.parametrize(("more", "collects"), [("", True), ("storages.backends.s3", False)])
def test_static_files_are_collected_unless_that_would_upload_them(propose, more, collects):
    found = propose({"manage.py": "", "site/settings.py": f"ManifestStaticFilesStorage {more}"})
    assert ("collectstatic" in found.gates["tests"]) == collects


def test_a_runner_that_pnpm_starts_by_name_is_known(propose):
    assert propose(job("pnpm vitest --coverage")).gates == {"tests": "pnpm vitest --coverage"}


def test_alembic_gets_a_check_for_two_heads(propose):
    found = propose({"db/script.py.mako": "", "uv.lock": "", "test_a.py": ""})
    assert found.gates["tests"] == "uv run --locked pytest -q"
    assert "get_current_head" in found.gates["migration-heads"]


def test_a_check_of_migrations_does_not_stand_in_for_tests(propose):
    assert propose({"db/script.py.mako": "", "app.py": ""}).gates == {}


def test_a_poe_task_of_ci_is_proposed_unless_it_publishes(propose):
    tasks = """[tool.poe.tasks]
ci = [{cmd = "prek run --all-files"}, "test"]
test = "pytest"
check = [{cmd = "ruff check"}, {cmd = "twine upload"}]
"""
    found = propose(
        job("uv run poe ci", "uv run poe check") | {"pyproject.toml": tasks, "uv.lock": ""}
    )
    assert found.gates == {"tests": "uv run poe ci"}
    assert [each.reason for each in found.left_out] == ["it deploys, publishes or pushes"]
