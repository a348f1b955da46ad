"""Reads the steps that a project's CI runs on a change: GitHub Actions, its kin, and GitLab CI."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import yaml

from coordinatord.toolchains.base import Project
from coordinatord.toolchains.ci_files import WORKFLOW_FOLDERS, push_filter_accepts

_WORKFLOWS = tuple(f"{folder}/*.y*ml" for folder in WORKFLOW_FOLDERS)
_GITLAB = ".gitlab-ci.yml"
_OTHER_SYSTEMS = (".circleci/config.yml", ".travis.yml", "azure-pipelines.yml", "Jenkinsfile")
_SAME_AS_ACTION = {
    "golangci/golangci-lint-action": "golangci-lint run",
    "astral-sh/ruff-action": "ruff check",
    "pre-commit/action": "pre-commit run --all-files",
}
SHIPPING = re.compile(r"(?i)(?<![a-z])(deploy|publish|releas(e|ing)|cd(?![a-z]))")
# A job may be given these for all its steps, although only its uploads use them.
_SECRET = re.compile(r"\bsecrets[.\[](?!(GITHUB|CODECOV|COVERALLS)_)")
_NOT_ON_A_CHANGE = re.compile(
    r"refs/tags|ref_type|\b(failure|cancelled)\(\)(?<!!cancelled\(\))|^false\Z"
    r"|event_name *== *'(release|schedule|workflow_dispatch)'"
)
_ONLY_WINDOWS = re.compile(r"(?i)(==|startsWith\([\w.]+,|contains\([\w.]+,) *'windows")
_DISPLAY_SETTINGS = re.compile(r".*COLOU?RS?|TERM|PATH|HOME")
# Elsewhere in a command, a matrix value is usually a version or a platform that only CI has.
_TASK_FROM_MATRIX = re.compile(
    r"(?P<start>((npm|pnpm|yarn|bun)( run)?|make|just) [\w:-]*)?"
    r"\$\{\{ *matrix\.(?P<key>[\w-]+) *\}\}"
)
_MAX_DEPTH = 4


class Obstacle(Enum):
    """Why a step is never proposed or run."""

    SHIPS = "deploys, publishes or pushes"
    SECRETS = "needs secrets"
    SERVICES = "needs a service, a container or a browser"
    NETWORK = "depends on the network, or changes this machine"
    ELSEWHERE = "is for another system, repository or event"
    CI_ONLY = "uses values that only CI has"
    ACTION = "is an action, which only CI can run"
    UNKNOWN = "is not known to be only a check"
    UNSTEADY = "can fail with no change to the code"
    OPTIONAL = "is allowed to fail in CI"
    NEVER_FAILS = "passes whatever it finds"
    ENVIRONMENTS = "builds its own environments, for which the set-up stands in"
    UNREAD = "could not be read"


@dataclass(frozen=True)
class CiStep:
    job: str
    """The file, and the job's name in it."""
    script: str
    folder: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    obstacle: Obstacle | None = None


def read_steps(project: Project, branch: str) -> Iterator[CiStep]:
    for file in sorted(project.matching(*_WORKFLOWS)):
        if (workflow := _load(project, file)) is None:
            yield CiStep(file, file, obstacle=Obstacle.UNREAD)
        elif _runs_on_changes(workflow, branch):
            yield from _workflow_steps(project, file, workflow, _MAX_DEPTH)
    if _GITLAB in project.files:
        yield from _gitlab_steps(_load(project, _GITLAB) or {})
    for file in _OTHER_SYSTEMS:
        if file in project.files:
            yield CiStep(file, file, obstacle=Obstacle.UNREAD)


def _load(project: Project, file: str) -> dict[str, Any] | None:
    try:
        # This loader leaves every value as text. Others read the key `on` as True.
        loaded = yaml.load(project.text(file), yaml.BaseLoader)
    except yaml.YAMLError:
        return None
    return loaded if isinstance(loaded, dict) else None


def _table(value: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = _table(value).get(key)
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _runs_on_changes(workflow: Mapping[str, Any], branch: str) -> bool:
    events = _table(workflow, "on") or dict.fromkeys(map(str, _items(workflow.get("on"))))
    if "pull_request" in events or "merge_group" in events:
        return True
    try:
        return "push" in events and push_filter_accepts(_table(events, "push"), branch)
    except (re.error, AttributeError):
        return False  # The forge cannot read this filter either.


def _workflow_steps(
    project: Project, file: str, workflow: Mapping[str, Any], depth: int
) -> Iterator[CiStep]:
    for name in _table(workflow, "jobs"):
        job, base = _table(workflow, "jobs", name), posixpath.basename(file)
        defaults = _table(workflow, "defaults", "run") | _table(job, "defaults", "run")
        variables = _table(workflow, "env") | _table(job, "env")
        outer = CiStep(
            f"{base}: {name}",
            "",
            str(defaults.get("working-directory", "")),
            variables,
            _job_obstacle(f"{base} {name}", job, variables),
        )
        called = str(job.get("uses", ""))
        if depth and not outer.obstacle and (inner := _load(project, called.removeprefix("./"))):
            yield from _workflow_steps(project, called, inner, depth - 1)
        elif called:
            yield replace(outer, script=called, obstacle=outer.obstacle or Obstacle.ACTION)
        matrix = _table(job, "strategy", "matrix")
        steps = [each for step in _items(job.get("steps")) for each in _per_task(step, matrix)]
        yield from _job_steps(project, steps, outer, depth)


def _per_task(step: object, matrix: Mapping[str, Any]) -> list[object]:
    """Turn a step such as `make ${{ matrix.task }}` into one step for each task."""
    found = _TASK_FROM_MATRIX.fullmatch(str(_table(step).get("run", "")).strip())
    if not found or "matrix." in str(_table(step).get("if", "")):
        return [step]
    added = (_table(row).get(found["key"]) for row in _items(matrix.get("include")))
    tasks = [each for each in (*_items(matrix.get(found["key"])), *added) if isinstance(each, str)]
    start = found["start"] or ""
    return [_table(step) | {"run": start + task} for task in dict.fromkeys(tasks)] or [step]


def _job_obstacle(name: str, job: Mapping[str, Any], variables: object) -> Obstacle | None:
    system = str(job.get("runs-on", "")).lower()
    if "environment" in job or (SHIPPING.search(name) and not re.search(r"ci.?cd", name)):
        return Obstacle.SHIPS
    if _SECRET.search(str(variables)):
        return Obstacle.SECRETS
    if job.get("services"):
        return Obstacle.SERVICES
    # A job that puts another repository at the top tests that one.
    checkouts = (_table(step, "with") for step in _items(job.get("steps")))
    is_downstream = any("repository" in each and "path" not in each for each in checkouts)
    is_elsewhere = system.startswith("windows") or "container" in job or is_downstream
    if is_elsewhere or _is_skipped(job):
        return Obstacle.ELSEWHERE
    return Obstacle.OPTIONAL if _may_fail(job) else None


def _may_fail(step: Mapping[str, Any]) -> bool:
    return "true" in (step.get("continue-on-error"), step.get("allow_failure"))


def _is_skipped(step: Mapping[str, Any]) -> bool:
    condition = str(step.get("if", ""))
    return bool(_NOT_ON_A_CHANGE.search(condition) or _ONLY_WINDOWS.search(condition))


def _job_steps(project: Project, steps: object, outer: CiStep, depth: int) -> Iterator[CiStep]:
    for step in map(_table, _items(steps)):
        action = str(step.get("uses", "")).partition("@")[0]
        script = str(step.get("run") or _command_of_action(action, _table(step, "with")))
        folder = posixpath.normpath(str(step.get("working-directory", outer.folder)))
        variables = {**outer.variables, **_table(step, "env")}
        obstacle = outer.obstacle or _step_obstacle(step)
        own = CiStep(
            outer.job, script, "" if folder == "." else folder, _plain(variables), obstacle
        )
        if script:
            yield own
        elif action.startswith("./") and depth:
            for file in project.matching(f"{action}/action.y*ml"):
                inner = _table(_load(project, file), "runs").get("steps")
                yield from _job_steps(project, inner, own, depth - 1)
        elif re.search(r"lint|test|check(?!out)|leaks|fmt|format|cargo$", action):
            yield replace(own, script=action, obstacle=obstacle or Obstacle.ACTION)


def _command_of_action(action: str, inputs: Mapping[str, Any]) -> str:
    """Return the command that does what an action does, or "" if none is known."""
    if action == "actions-rs/cargo" and inputs.get("use-cross", "false") == "false":
        toolchain = inputs.get("toolchain") and f"+{inputs['toolchain']}"
        words = ("cargo", toolchain, inputs.get("command"), inputs.get("args"))
        # This action reads a line break in `args` as a space.
        return " ".join(str(word).strip().replace("\n", " ") for word in words if word)
    return _SAME_AS_ACTION.get(action, "")


def _step_obstacle(step: Mapping[str, Any]) -> Obstacle | None:
    if re.search(r"\bsecrets[.\[]|github\.token", str([step.get("run"), step.get("env")])):
        return Obstacle.SECRETS
    if _is_skipped(step) or not re.match(r"(ba)?sh\b", str(step.get("shell", "bash"))):
        return Obstacle.ELSEWHERE
    if SHIPPING.search(str(step.get("name", ""))):
        return Obstacle.SHIPS
    return Obstacle.OPTIONAL if _may_fail(step) else None


def _plain(variables: Mapping[str, object]) -> dict[str, str]:
    """Keep the variables that have a fixed value, and can matter to a result."""
    return {
        name: value
        for name, value in variables.items()
        if isinstance(value, str) and "$" not in value
        if name.isidentifier() and not _DISPLAY_SETTINGS.fullmatch(name)
    }


def _gitlab_steps(pipeline: Mapping[str, Any]) -> Iterator[CiStep]:
    def with_parents(job: dict[str, Any], depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for parent in (*_items(job.get("<<")), *_items(job.get("extends"))) if depth else ():
            inherited = parent if isinstance(parent, dict) else _table(pipeline, str(parent))
            merged |= with_parents(inherited, depth - 1)
        return merged | job

    shared = {key: pipeline[key] for key in ("before_script", "services") if key in pipeline}
    for name in pipeline:
        job = (
            shared | _table(pipeline, "default") | with_parents(_table(pipeline, name), _MAX_DEPTH)
        )
        if name.startswith(".") or "script" not in job:
            continue
        variables = _table(pipeline, "variables") | _table(job, "variables")
        obstacle = _job_obstacle(f"{name} {job.get('stage', '')}", job, "")
        if "secrets" in job or "id_tokens" in job:
            obstacle = Obstacle.SECRETS
        conditions = str([job.get(key) for key in ("when", "only", "rules")])
        if re.search(r"manual|tags|CI_COMMIT_TAG|schedule", conditions):
            obstacle = obstacle or Obstacle.ELSEWHERE
        lines = [*_items(job.get("before_script")), *_items(job["script"])]
        script = "\n".join(str(each) for line in lines for each in _items(line))
        yield CiStep(f"{_GITLAB}: {name}", script, "", _plain(variables), obstacle)
