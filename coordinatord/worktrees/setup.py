"""Copies files into a checkout and runs its set-up command, and knows what those depend on."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import anyio.to_thread

from agents_shim.protocol import Error
from coordinatord import config, toolchains
from coordinatord.git.commands import Git, terminated
from coordinatord.system import processes
from coordinatord.system.children import Environment
from coordinatord.system.files import stamp
from coordinatord.toolchains.base import Site, Toolchain
from coordinatord.worktrees.copies import copy_in, files_to_copy
from coordinatord.worktrees.inventory import Signatures

CHECKOUT, SETUP = "checkout", "worktree.setup"


class SetUpFailed(Error):
    """A commit could not be checked out or set up, which may be that commit's fault."""

    def __init__(self, stage: str, ending: str, output: str) -> None:
        self.stage, self.ending, self.output = stage, ending, output
        super().__init__(
            "setup_failed",
            f"The {stage} {ending}, so no worktree was made.\n{output}",
            "Have the operator run `coordinatord doctor`, then try again.",
        )


class SetUp:
    """The set-up of one checkout at one commit."""

    def __init__(
        self, site: Site, settings: config.WorktreeSettings, variables: Environment
    ) -> None:
        self._site, self._settings, self._folder = site, settings, site.project.folder
        self.toolchains = toolchains.used_by(site.project)
        self.environment: Environment = {
            **_isolated_environment(site, self.toolchains),
            **variables,
        }
        self._copies: dict[str, Signatures] = {}

    async def fingerprint(self, commit: str, for_task: bool = False) -> str:
        """Return a text that differs whenever the result of the set-up could differ."""
        found = await files_to_copy(self._site.operator_checkout, self._settings.copy, for_task)
        tracked = self._site.project.files
        self._copies = {name: each for name, each in found.items() if name not in tracked}
        return await anyio.to_thread.run_sync(self._fingerprint, commit)

    def _fingerprint(self, commit: str) -> str:
        command, project = self._settings.setup, self._site.project
        inputs: set[str] | None = set()
        if command and self._settings.lockfiles is not None:
            inputs = project.fingerprints(project.matching(*self._settings.lockfiles))
        elif command:
            inputs = toolchains.setup_inputs(command, project)
        return digest(
            command,
            commit if inputs is None else sorted(inputs),
            self._copies,
            self.environment,
            machine_state(self.toolchains),
        )

    async def copy_files(self, only_ignored: bool = False) -> list[str]:
        """Copy in the files that `fingerprint` found, and return their names."""
        names = list(self._copies)
        if only_ignored and names:
            asked = ("check-ignore", "--stdin", "-z")
            names = (
                await Git(self._folder).run(*asked, stdin=terminated(names), check=False)
            ).fields
        try:
            source = self._site.operator_checkout
            await anyio.to_thread.run_sync(copy_in, source, self._folder, names)
        except OSError as error:
            raise SetUpFailed(SETUP, "could not copy a file", str(error)) from None
        return names

    async def install(self, global_git_config: Path) -> None:
        """Prepare the toolchains and run the command, where no earlier set-up has left a file."""
        self._site.tools.mkdir(exist_ok=True)
        for toolchain in self.toolchains:
            await toolchain.prepare(self._site)
        if not (command := self._settings.setup):
            return
        # With a copy, `git config --global` in the command leaves the user's own file as it is.
        own_config = shutil.copy(global_git_config, self._site.tools / "gitconfig")
        done = await processes.run(
            processes.strict_shell(command),
            self._folder,
            timeout=self._settings.timeout,
            env={**self.environment, "GIT_CONFIG_GLOBAL": str(own_config)},
        )
        if not done.ok:
            raise SetUpFailed(SETUP, done.ending, done.tail)


def machine_state(used: Iterable[Toolchain]) -> object:
    """Describe the installed programs and packages that these toolchains run."""
    return [
        (
            toolchain.machine_state(),
            [stamp(Path(found)) for found in map(shutil.which, toolchain.runtimes) if found],
        )
        for toolchain in used
    ]


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _isolated_environment(site: Site, used: Iterable[Toolchain]) -> Environment:
    variables: dict[str, str | None] = {}
    programs: list[str] = []
    for toolchain in used:
        for name in filter(os.environ.get, toolchain.search_paths):
            variables[name] = os.pathsep.join(_own_folders(site, os.environ[name]))
        isolation = toolchain.isolation(site)
        variables |= isolation.variables
        programs += map(str, isolation.program_folders)
    for folder in os.get_exec_path():
        [own] = _own_folders(site, folder)
        programs += [own] if _holds_tracked_files(site, own) else [own, folder]
    return variables | {"PATH": os.pathsep.join(dict.fromkeys(programs))}


def _own_folders(site: Site, search_path: str) -> list[str]:
    """Replace each folder in the operator's checkout with the same folder in this one."""
    operator, own = site.operator_checkout, site.project.folder
    return [
        str(own / Path(folder).relative_to(operator))
        if Path(folder).is_relative_to(operator)
        else folder
        for folder in search_path.split(os.pathsep)
    ]


def _holds_tracked_files(site: Site, folder: str) -> bool:
    """Say whether a folder on PATH holds tracked files.

    If it does not, as with the operator's virtualenv, the operator's folder stays on PATH too.
    """
    if not Path(folder).is_relative_to(site.project.folder):
        return False
    inside = Path(folder).relative_to(site.project.folder).parts
    prefix = "".join(f"{part}/" for part in inside)
    return any(name.startswith(prefix) for name in site.project.files)
