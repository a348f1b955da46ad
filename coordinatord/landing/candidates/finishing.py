"""The steps of building a candidate that run the project's programs: generators and a hook."""

from __future__ import annotations

from agents_shim.protocol import Error
from agents_shim.supervisor import NOT_FOUND, NOT_RUNNABLE
from coordinatord.config import Config, Generated
from coordinatord.config.base import matcher
from coordinatord.core import Core
from coordinatord.landing.gates.runner import failure_verdict
from coordinatord.landing.planner.terms import Verdict
from coordinatord.worktrees.repository_hooks import HOOK_SECONDS, RepositoryHooks
from coordinatord.worktrees.setup import SetUpFailed
from coordinatord.worktrees.workspace import Workspace

PRE_COMMIT = "pre-commit hook"
# Hooks often refuse commits on the target branch, so the control uses another name.
_CONTROL_BRANCH = "coordinatord-control"


def generator_name(generated: Generated) -> str:
    return f"generator of {generated.paths[0]}"


class Finishing:
    """Owns the use of the building workspace. A step returns a verdict only if it fails."""

    def __init__(self, core: Core, config: Config, workspace: Workspace) -> None:
        self._generators, self._workspace = config.generated, workspace
        self._hooks = RepositoryHooks(core.room, core.layout.checkout)

    async def regenerate(self, commit: str, tree: str) -> tuple[Verdict | None, str]:
        """Run the generators on a commit, and return the tree with their output."""
        if not self._generators:
            return None, tree
        workspace = self._workspace
        try:
            await workspace.prepare(commit)
        except SetUpFailed as failure:
            return failure_verdict(failure), tree
        for generated in self._generators:
            done = await workspace.run(generated.run, generated.timeout)
            if not done.ok:
                name = generator_name(generated)
                return Verdict(name, ending=done.ending, output=done.tail), tree
        # Only the repository's own ignore files count, as in a fresh clone.
        listing = await workspace.git.run(
            "ls-files", "-z", "--modified", "--others", "--exclude-per-directory=.gitignore"
        )
        # Whatever else the generators touched, staged or committed stays out.
        owned = [p for p in listing.fields if any(matcher(g.paths)(p) for g in self._generators)]
        return None, await workspace.tree_with(owned) if owned else tree

    async def run_pre_commit_hook(self, commit: str, parent: str, branch: str) -> Verdict | None:
        """Show the hook the candidate as a staged change. What the hook edits is not kept."""
        if not await self._hooks.exists("pre-commit", commit):
            return None
        workspace = self._workspace
        try:
            # A developer would not install again between generating files and committing them.
            await workspace.prepare(commit, keep_set_up=bool(self._generators) and commit != parent)
        except SetUpFailed as failure:
            return failure_verdict(failure)
        workspace.put_on_branch(branch, parent)
        command = ["git", *self._hooks.install(workspace), "hook", "run", "--ignore-missing"]
        done = await workspace.run([*command, "pre-commit"], HOOK_SECONDS)
        if done.status in (NOT_FOUND, NOT_RUNNABLE):
            raise Error(
                "missing_tool",
                f"The pre-commit hook needs a program that cannot run.\n{done.tail}",
                "Install it, or have `setup` under [worktree] install it.",
            )
        return None if done.ok else Verdict(PRE_COMMIT, ending=done.ending, output=done.tail)

    async def check_target(self, tip: str, name: str) -> Verdict:
        if name == PRE_COMMIT:
            return await self.run_pre_commit_hook(tip, tip, _CONTROL_BRANCH) or Verdict()
        failure, _ = await self.regenerate(tip, f"{tip}^{{tree}}")
        return failure or Verdict()
