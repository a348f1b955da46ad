"""The steps of building a candidate that run the project's programs: generators and a hook."""

from __future__ import annotations

from agents_shim.protocol import Error
from agents_shim.supervisor import NOT_FOUND, NOT_RUNNABLE
from coordinatord.config import Config
from coordinatord.git.commands import Git
from coordinatord.landing.candidates.queue_files import is_generated
from coordinatord.landing.gates.steps import confirm_from_nothing, failure_verdict
from coordinatord.landing.verdicts import Step, StepKind, Verdict
from coordinatord.worktrees.repository_hooks import HOOK_SECONDS, RepositoryHooks
from coordinatord.worktrees.setup import SetUpFailed
from coordinatord.worktrees.workspace import Workspace

PRE_COMMIT = Step(StepKind.HOOK, "pre-commit hook")
# Hooks often refuse commits on the target branch, so the control uses another name.
_CONTROL_BRANCH = "coordinatord-control"


class Finishing:
    """Owns the use of the building workspace. A step returns a verdict only if it fails."""

    def __init__(
        self, config: Config, git: Git, hooks: RepositoryHooks, workspace: Workspace
    ) -> None:
        self._config, self._generators, self._git = config, config.generated, git
        self._hooks, self._workspace = hooks, workspace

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
                step = Step(StepKind.GENERATOR, f"generator of {generated.paths[0]}")
                return Verdict(step, ending=done.ending, output=done.tail), tree
        # Only the repository's own ignore files count, as in a fresh clone.
        listing = await workspace.git.run(
            "ls-files", "-z", "--modified", "--others", "--exclude-per-directory=.gitignore"
        )
        # Whatever else the generators touched, staged or committed stays out.
        owned = [path for path in listing.fields if is_generated(self._config, path)]
        return None, await workspace.tree_with(owned) if owned else tree

    async def run_pre_commit_hook(self, commit: str, parent: str, branch: str) -> Verdict | None:
        """Show the hook the candidate as a staged change. What the hook edits is not kept."""
        if not await self._hooks.exists("pre-commit", commit):
            return None
        workspace = self._workspace
        try:
            # A developer would not install again between generating files and committing them.
            await workspace.prepare(
                commit, keep_set_up=bool(self._generators) and branch != _CONTROL_BRANCH
            )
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

    async def control(self, tip: str, step: Step, was_red: bool) -> Verdict:
        async def check() -> Verdict:
            if step == PRE_COMMIT:
                return await self._check_hook(tip)
            failure, _ = await self.regenerate(tip, f"{tip}^{{tree}}")
            return failure or Verdict()

        verdict, _ = await confirm_from_nothing(self._workspace, check, was_red)
        return verdict

    async def _check_hook(self, tip: str) -> Verdict:
        """The hook works if it accepts an empty change, or else the target's own last change."""
        failure = await self.run_pre_commit_hook(tip, tip, _CONTROL_BRANCH)
        if failure and (parent := await self._git.resolve(f"{tip}~")):
            failure = await self.run_pre_commit_hook(tip, parent, _CONTROL_BRANCH)
        return failure or Verdict()
