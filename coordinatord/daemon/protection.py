"""Asks GitHub whether the target takes direct pushes. Git cannot tell without pushing."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlsplit

from coordinatord.config import Target
from coordinatord.git.commands import Git
from coordinatord.landing.forge.gh import PLAIN_OUTPUT
from coordinatord.system import processes

ASK_SECONDS = 15.0
MergeMethod = Literal["rebase", "squash", "merge"]
_METHODS: dict[MergeMethod, str] = {
    "rebase": "rebaseMergeAllowed",
    "squash": "squashMergeAllowed",
    "merge": "mergeCommitAllowed",
}
_RULES_AGAINST_PUSHES = {"pull_request", "required_status_checks", "merge_queue", "update"}


class Protection(NamedTuple):
    needs_pull_requests: bool
    merge_method: MergeMethod


async def is_on_a_server(git: Git, target: Target) -> bool:
    url = await git.config(f"remote.{target.remote}.url")
    return bool(re.match(r"(?!file:)[^/]+:", url))


async def ask_protection(git: Git, target: Target) -> Protection | None:
    """Return None if gh is missing, is not logged in, or does not know the remote's host."""
    if not (shutil.which("gh") and await is_on_a_server(git, target)):
        return None
    # gh picks a remote by itself, and only among the hosts that it is logged in to.
    fields = ",".join(["url", *_METHODS.values()])
    if not (repository := await _gh(git.folder, "repo", "view", "--json", fields)):
        return None
    address = urlsplit(repository["url"])
    url = (await git.config(f"remote.{target.remote}.url")).removesuffix("/").removesuffix(".git")
    # In a fork, gh prefers the upstream repository. The remote's own path is what counts.
    path = "/".join(re.split(r"[:/]", url)[-2:])
    api, name = ("api", "--hostname", address.netloc), quote(target.branch, safe="")
    if not (branch := await _gh(git.folder, *api, f"repos/{path}/branches/{name}")):
        return None
    rules = await _gh(git.folder, *api, f"repos/{path}/rules/branches/{name}") or []
    kinds = {rule["type"] for rule in rules}
    # A ruleset that only forbids deletion and force pushes also makes a branch "protected".
    is_classic = branch.get("protection", {}).get("enabled") or (branch["protected"] and not rules)
    methods = [method for method, field in _METHODS.items() if repository.get(field)]
    for rule in rules:
        allowed = rule.get("parameters", {}).get("allowed_merge_methods", _METHODS)
        methods = [method for method in methods if method in allowed]
    if "required_signatures" in kinds:  # GitHub cannot sign what it rebases.
        methods = [method for method in methods if method != "rebase"]
    return Protection(
        bool(is_classic or kinds & _RULES_AGAINST_PUSHES), methods[0] if methods else "rebase"
    )


async def _gh(folder: Path, *arguments: str) -> Any:
    lines: list[str] = []
    done = await processes.run(
        ["gh", *arguments], folder, timeout=ASK_SECONDS, env=PLAIN_OUTPUT, on_line=lines.append
    )
    return json.loads("".join(lines) or "null") if done.ok else None
