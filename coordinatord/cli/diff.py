"""Shows what a task would land, through git's own pager."""

from __future__ import annotations

import os

from agents_shim.console import command, wants_json
from agents_shim.protocol import Json
from coordinatord.cli import client
from coordinatord.cli.stored_state import task_argument


@command("coordinatord diff intro")
@task_argument
def diff(task: str) -> Json:
    """Show what a task's waiting submission, or else its branch, would change on the target."""
    answer = client().call("diff", name=task, with_text=wants_json())
    git_diff = answer.pop("command")
    if not wants_json():
        # Git runs on the operator's terminal, so that their own pager and colours apply.
        os.spawnvp(os.P_WAIT, "git", git_diff)
    return answer
