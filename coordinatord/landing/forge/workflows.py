"""Reads from a commit whether, and how, its workflows run on the queue's branches."""

from __future__ import annotations

from typing import NamedTuple

from coordinatord.git.commands import Git
from coordinatord.toolchains import ci_files

CI_BRANCHES = "coordinatord/ci/"
TRIGGER_ADVICE = (
    f"Have CI run on pushes to {CI_BRANCHES}**. In a workflow, add this line under `on:` `push:` "
    f'`branches:`   - "{CI_BRANCHES}**"'
)


class Workflows(NamedTuple):
    exist: bool
    started: list[ci_files.PushWorkflow]
    """Those that a push to one of the queue's branches starts."""
    has_other_ci_file: bool

    @property
    def ignore_our_branches(self) -> bool:
        return self.exist and not self.started

    @property
    def filter_paths(self) -> bool:
        return any(workflow.filters_paths for workflow in self.started)


async def read_workflows(git: Git, commit: str) -> Workflows:
    files = await git.files(commit, *ci_files.WORKFLOW_FOLDERS)
    texts = await git.read(entry for path, entry in files.items() if ci_files.is_workflow(path))
    found = (ci_files.started_by_push(text or b"", f"{CI_BRANCHES}0a1b2c") for text in texts)
    top = await git.names_in(commit, [""])
    has_other = any(ci_files.defines_ci(name) or ci_files.defines_ci(f"{name}/") for name in top)
    return Workflows(bool(texts), [workflow for workflow in found if workflow], has_other)
