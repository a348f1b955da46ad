"""A task's worktree, which belongs to the operator's repository."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coordinatord import toolchains
from coordinatord.git.commands import Git, GitError, terminated
from coordinatord.git.hooks import Hooks, hooks_folder
from coordinatord.git.recorded_settings import ConfigEntry, config_text
from coordinatord.system.children import Lifetime
from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import Isolation, Project, Site
from coordinatord.worktrees.copies import INCLUDE_FILE
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.hook_turns import write_wrappers
from coordinatord.worktrees.name_clashes import clashing_names, ignores_case
from coordinatord.worktrees.setup import CHECKOUT, SetUp, SetUpFailed
from coordinatord.worktrees.shielded_repository import shielded
from coordinatord.worktrees.submodules import Submodule

LEFTOVERS = "leftovers"


class Checkout:
    """Owns one worktree and its private git folder. A spare is one that has no task yet."""

    def __init__(self, home: WorktreeHome, name: str, block: int) -> None:
        self._home, self.block = home, block
        self.path = home.folder / name
        self.private = home.layout.common / "worktrees" / name
        # `finish` moves the folder here, and deletes it only once the task is stored as finished.
        self.withdrawn = self.path.with_suffix(".withdrawn")
        self.leftovers = home.folder / LEFTOVERS / name
        # A git call here completes even if the daemon dies, since it may change an agent's files.
        self.git = Git(self.path, lifetime=Lifetime.AWAITED)
        self._hook_wrappers = home.folder / f"hooks-of-{name}"
        self._tools = self.private / "coordinatord-tools"
        self._set_up_fingerprint = self.private / "coordinatord-setup"
        self._has_hidden_files = self.private / "coordinatord-name-clashes"
        self._teardown_note = self.private / "coordinatord-teardown"

    def agent_environment(self) -> Isolation:
        """Return what an agent needs to use this worktree's own ports and installed packages."""
        site = Site(Project(self.path, ()), self._tools, self._home.layout.checkout)
        combined = Isolation({**self._home.port_variables(self.path, self.block)})
        for toolchain in toolchains.ALL:
            isolation = toolchain.agent_isolation(site)
            combined.variables |= isolation.variables
            combined.program_folders += isolation.program_folders
        return combined

    @property
    def exists(self) -> bool:
        return (self.path / ".git").is_file() and (self.private / "index").exists()

    def link(self) -> None:
        """Point the folder and its private git folder at each other."""
        (self.private / "gitdir").write_bytes(bytes(self.path / ".git") + b"\n")
        (self.path / ".git").write_bytes(b"gitdir: " + bytes(self.private) + b"\n")

    @contextmanager
    def spare_index(self) -> Iterator[dict[str, str]]:
        """Give the environment in which git changes a copy of the index, and not the agent's."""
        with tempfile.TemporaryDirectory() as folder:
            yield {"GIT_INDEX_FILE": str(shutil.copy2(self.private / "index", folder))}

    async def create(self, commit: str) -> None:
        await self.discard()
        self._home.create()
        try:
            # Only the registration is locked. Writing the files, the slow part, is not.
            async with self._home.registration_lock:
                await self._home.operator_git.run(
                    "worktree", "add", "--quiet", "--no-checkout", "--detach", self.path, commit
                )
            await self.git.run("reset", "--quiet", "--hard", "--no-recurse-submodules")
            await self.git.run(
                *("hook", "run", "--ignore-missing", "post-checkout"),
                *("--", "0" * len(commit), commit, "1"),
            )
            await self.complete(commit)
        except GitError as error:
            raise SetUpFailed(CHECKOUT, "failed", error.output) from None

    async def move_to(self, commit: str) -> None:
        """Reset to this commit, keeping only ignored files. Only for a worktree with no task."""
        # Git would not update the files that are hidden for a clash of names.
        if self.exists and not self._has_hidden_files.exists():
            try:
                await self.git.run(
                    "checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit
                )
                await self.git.run("clean", "-ffdq")
                return await self.complete(commit)
            except GitError:
                pass  # For example, a killed git left its lock. A new worktree has none.
        return await self.create(commit)

    async def complete(self, commit: str) -> None:
        """Fetch LFS content and submodules, or fail. An agent must not get LFS pointer files."""
        await self._hide_clashing_names()
        if await self.git.uses_lfs():
            await self._fetch_lfs_content()
        await self.update_submodules(commit)

    async def _hide_clashing_names(self) -> None:
        """Where several tracked names are one file, give the file to the last, as git does.

        The others would look modified for ever, and `git add -A` would overwrite their content.
        """
        if not ignores_case(self.path):
            return
        if groups := clashing_names((await self.git.run("ls-files", "-z")).fields, self.path):
            self._has_hidden_files.touch()
            hidden = terminated(name for group in groups for name in group[:-1])
            shown = terminated(group[-1] for group in groups)
            await self.git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=hidden)
            await self.git.run("checkout-index", "--force", "--index", "-z", "--stdin", stdin=shown)

    async def _fetch_lfs_content(self) -> None:
        if not (settings := await self.git.lfs_filter()):
            raise SetUpFailed(CHECKOUT, "failed", "Git LFS is not set up: run `git lfs install`.")
        # After `git lfs install --skip-smudge`, a checkout leaves pointers.
        if "--skip" in settings and not (done := await self.git.run("lfs", "pull", check=False)).ok:
            raise SetUpFailed(CHECKOUT, "could not fetch LFS content", done.stderr)

    async def update_submodules(self, commit: str) -> None:
        """Check out the submodules of a commit that the clean room has, overwriting no edit."""
        if (self.path / ".gitmodules").exists():
            remote = self._home.settings.config.target.remote
            for submodule in await self._home.submodules.of(commit, remote):
                await self._update_submodule(submodule)

    async def _update_submodule(self, submodule: Submodule) -> None:
        folder, parent = self.path / submodule.path, self.path / submodule.parent
        git, is_new = Git(folder, lifetime=Lifetime.AWAITED), not (folder / ".git").exists()
        local = {"GIT_ALLOW_PROTOCOL": "file"}
        if not is_new:
            await git.run(
                *("fetch", "--quiet", "--update-shallow", "--no-recurse-submodules"),
                *(submodule.mirror, "+refs/heads/*:refs/remotes/origin/*", submodule.commit),
                env=local,
            )
        # These options replace `--init`, which would write to the config that all worktrees share.
        await Git(parent, lifetime=Lifetime.AWAITED).run(
            *("-c", f"submodule.{submodule.name}.url={submodule.mirror}"),
            *("-c", f"submodule.{submodule.name}.active=true"),
            *("submodule", "--quiet", "update", "--checkout", "--", folder.relative_to(parent)),
            env=local if is_new else {},
        )
        if is_new and (folder / ".git").exists():
            await git.run("config", "remote.origin.url", submodule.url)

    async def set_up(self, commit: str, from_clean: bool) -> bool:
        """Copy files in and run the set-up, unless its result is current. Return whether it ran."""
        home, settings = self._home, self._home.settings.config.worktree
        file, has_list = self._set_up_fingerprint, (home.layout.checkout / INCLUDE_FILE).exists()
        if not (settings.setup or settings.copy or has_list or file.exists()):
            return False
        set_up = await self._describe_set_up()
        fingerprint = await set_up.fingerprint(commit, for_task=True)
        if file.exists() and file.read_text() == fingerprint:
            return False
        if file.exists() and from_clean:
            await self.create(commit)
        # Copy only files that git ignores here. An agent would commit any other, and it may be
        # secret.
        await set_up.copy_files(only_ignored=True)
        if settings.setup:
            await self.tear_down()  # A task whose folder was lost is set up a second time.
            home.teardowns.require(self._teardown_note, set_up.environment)
            hooks = home.room.settings.current.hooks
            async with shielded(self.git, self.private, home.layout.common, hooks):
                await set_up.install(home.room.settings.global_file)
            await self.git.run("checkout-index", "--all", "--force", "--index")
        file.write_text(fingerprint)
        return True

    async def _describe_set_up(self) -> SetUp:
        home, files = self._home, (await self.git.run("ls-files", "-z")).fields
        site = Site(Project(self.path, set(files)), self._tools, home.layout.checkout)
        ports = home.port_variables(self.path, self.block)
        return SetUp(site, home.settings.config.worktree, ports)

    @property
    def needs_teardown(self) -> bool:
        return self._home.teardowns.is_due(self._teardown_note)

    async def tear_down(self, task: str | None = None) -> Finished | None:
        """Undo the set-up. A task needs this even without one, for what its agent started."""
        if task and self._home.settings.config.worktree.teardown:
            environment = {**(await self._describe_set_up()).environment, "COORDINATORD_TASK": task}
            self._home.teardowns.require(self._teardown_note, environment)
        return await self._home.teardowns.run(self._teardown_note, self.path)

    async def untracked_after_set_up(self) -> list[str]:
        """List what the set-up made that git does not ignore."""
        listing = await self.git.run(
            *("ls-files", "-z", "--others", "--exclude-standard"),
            *("--directory", "--no-empty-directory"),
        )
        if listing.fields:
            # Moving a spare deletes these files, so it must then be set up again.
            self._set_up_fingerprint.write_text("")
        return listing.fields

    async def install_hooks(self) -> None:
        """Make the hooks that run in the operator's checkout run here too."""
        home = self._home
        hooks = home.room.settings.current.hooks
        # Without a folder, they are in the git folder, which all worktrees share.
        wanted = await self._provide_hooks(hooks) if hooks.folder else None
        if hooks.exist and await self._hooks_use_the_stash():
            real = wanted or await hooks_folder(home.operator_git)
            write_wrappers(self._hook_wrappers, real, home.layout.common)
            wanted = self._hook_wrappers
        if wanted and await hooks_folder(self.git) != wanted:
            with (self.private / "config.worktree").open("ab") as file:
                file.write(config_text([ConfigEntry("core.hookspath", str(wanted))]))

    async def _provide_hooks(self, hooks: Hooks) -> Path:
        """Copy in the hooks that belong in a checkout, and return the folder to use."""
        operator = self._home.layout.checkout
        if not hooks.is_in_checkout:
            return operator / hooks.folder
        folder = self.path / hooks.folder
        copies = [folder / name for name in hooks.files if not os.path.lexists(folder / name)]
        hooks.install(self.path, self.private, operator)
        asked = ("ls-files", "--others", "--exclude-standard", "--", hooks.folder)
        if not (copies and await self.git.text("--literal-pathspecs", *asked)):
            return folder
        for copy in copies:  # The agent would commit them, so it uses the operator's.
            copy.unlink()
        return operator / hooks.folder

    async def _hooks_use_the_stash(self) -> bool:
        for toolchain in toolchains.ALL:
            for tool, files in toolchain.stashing_hook_tools.items():
                asked = ("grep", "--cached", "-qF", tool, "--", files)
                if (await self.git.run(*asked, check=False)).ok:
                    return True
        return False

    def copied_hooks(self) -> list[str]:
        """Return the paths at which `install_hooks` may have put files."""
        hooks = self._home.room.settings.current.hooks
        return [os.path.join(hooks.folder, name) for name in hooks.files if hooks.is_in_checkout]

    def forget_set_up(self) -> None:
        self._set_up_fingerprint.unlink(missing_ok=True)

    async def discard(self) -> None:
        """Delete the worktree without saving anything. It must hold no work of an agent's."""
        if not self.withdrawn.exists():  # Otherwise `finish` has dealt with the teardown.
            await self.tear_down()
        async with self._home.registration_lock:
            self._home.git_trash.throw_away(self.private)
        self._home.trash.throw_away(self.path, self.withdrawn, self._hook_wrappers)
