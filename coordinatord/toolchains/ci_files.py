"""The files that define a project's CI, and when the workflows among them run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from coordinatord.system.patterns import matcher

WORKFLOW_FOLDERS = (".github/workflows", ".gitea/workflows", ".forgejo/workflows")
_DEFINITIONS = (
    *(f"/{folder}/" for folder in WORKFLOW_FOLDERS),
    *("/.github/actions/", "/.gitea/actions/", "/.buildkite/", "/.circleci/", "/.gitlab/ci/"),
    *("/.woodpecker/", "/.woodpecker.y*ml", "/.drone.yml", "/.gitlab-ci.yml", "/.travis.yml"),
    *("/.cirrus.yml", "/azure-pipelines.yml", "/bitbucket-pipelines.yml", "/Jenkinsfile"),
)


class PushWorkflow(NamedTuple):
    """A workflow that a push to some branch starts."""

    filters_paths: bool
    scripts: list[str]


def defines_ci(path: str) -> bool:
    return matcher(_DEFINITIONS)(path)


def is_workflow(path: str) -> bool:
    return path.rpartition("/")[0] in WORKFLOW_FOLDERS and path.endswith((".yml", ".yaml"))


def started_by_push(text: bytes, branch: str) -> PushWorkflow | None:
    """Read a workflow, and return it if a push to this branch starts it."""
    import yaml

    try:
        workflow = yaml.load(text, yaml.BaseLoader)
        events = workflow["on"]
        if "push" not in _listed(events):
            return None
        push = (events["push"] if isinstance(events, Mapping) else None) or {}
        if not push_filter_accepts(push, branch):
            return None
        steps = (step for job in workflow["jobs"].values() for step in job.get("steps", ()))
        scripts = [
            f"cd {step.get('working-directory', '.')}\n{step['run']}"
            for step in steps
            if "run" in step
        ]
        return PushWorkflow("paths" in push or "paths-ignore" in push, scripts)
    except (yaml.YAMLError, re.error, AttributeError, LookupError, TypeError):
        return None  # The forge cannot run it either.


def _listed(value: Any) -> Sequence[str]:
    return [value] if isinstance(value, str) else list(value)


def push_filter_accepts(push: Mapping[str, Any], branch: str) -> bool:
    if "branches" in push:
        return _selects(push["branches"], branch)
    if "branches-ignore" in push:
        return not _selects(push["branches-ignore"], branch)
    return not ("tags" in push or "tags-ignore" in push)


def _selects(patterns: Any, branch: str) -> bool:
    """The last pattern that matches decides, and one that begins with ! excludes."""
    is_selected = False
    for pattern in _listed(patterns):
        # The other special characters, which are ? + [ and ], mean what they do in a regex.
        regex = re.sub(
            r"\*\*|[*.()|^${}]",
            lambda found: {"**": ".*", "*": "[^/]*"}.get(found[0], re.escape(found[0])),
            pattern.removeprefix("!"),
        )
        if re.fullmatch(regex, branch):
            is_selected = not pattern.startswith("!")
    return is_selected
