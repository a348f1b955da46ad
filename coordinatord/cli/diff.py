"""Shows what a task would land, through git's own pager."""

from __future__ import annotations

import os
import subprocess

from agents_shim.console import command, wants_json
from agents_shim.protocol import Json
from coordinatord.cli import client
from coordinatord.cli.stored_state import task_argument


@command("coordinatord diff intro")
@task_argument
def diff(task: str) -> Json:
    """Show what a task's waiting submission, or else its branch, would change on the target."""
    answer = client().call("diff", name=task)
    # Neither a diff driver nor a text conversion may change what the operator is shown.
    git = ["git", "--git-dir", answer.pop("repository"), "diff", "--no-ext-diff", "--no-textconv"]
    git += ["--patch-with-stat", answer["base"], answer["tree"]]
    if wants_json():
        patch = subprocess.run([*git, "--no-color"], stdout=subprocess.PIPE, check=True).stdout
        return answer | {"diff": os.fsdecode(patch)}
    subprocess.run(git, check=False)
    return answer
