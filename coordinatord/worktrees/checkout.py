"""A worktree that the daemon made: for a task, a gate slot or the building of candidates."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio
import anyio.to_thread

from agents_shim.place import TASK_PREFIX
from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config.base import relative
from coordinatord.core import Core
from coordinatord.git.commands import Git, GitError, terminated
from coordinatord.system import processes
from coordinatord.toolchains.editable import python_path
from coordinatord.worktrees import trash

CHECKOUT, SETUP = "checkout", "worktree.setup"
LEFTOVERS = "leftovers"


class Unprepared(Error):
    def __init__(self, stage: str, ending: str, output: str) -> None:
        self.stage, self.ending, self.output = stage, ending, output
        super().__init__(
            "setup_failed",
            f"The {stage} {ending}, so no worktree was made.\n{output}",
            "Have the operator run `coordinatord doctor`, then try again.",
        )


class Checkout:
    def __init__(self, core: Core, name: str, block: int) -> None:
        self._core, self.block = core, block
        self.path = core.worktrees / name
        self.private = core.layout.common / "worktrees" / name
        # Where a finishing task's folder waits until its end is stored.
        self.withdrawn = self.path.with_suffix(".withdrawn")
        self.leftovers = core.worktrees / LEFTOVERS / name
        self.git = Git(self.path, core.owned)
        # Once an agent has the worktree, git there must complete even if the daemon dies.
        self.agents_git = Git(self.path, core.guest)
        self.uses_lfs: bool | None = None
        self._stamp = self.private / "coordinatord-setup"

    @property
    def env(self) -> dict[str, str]:
        return self._core.owned | self.agents_env

    @property
    def agents_env(self) -> dict[str, str]:
        settings = self._core.config.worktree
        first = settings.first_port + self.block * settings.ports
        return python_path(self._core.layout.checkout, self.path) | {
            "COORDINATORD_PORT": str(first),
            "COORDINATORD_PORT_LAST": str(first + settings.ports - 1),
        }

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
        self._core.worktrees.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            # Git's bookkeeping is not safe in parallel; writing the files, the slow part, is.
            async with self._core.worktree_lock:
                await self._core.git.run(
                    *("worktree", "add", "--quiet", "--no-checkout", "--detach", self.path, commit),
                    env=self._core.owned,
                )
            if not self.path.name.startswith(TASK_PREFIX):
                # Git copies the operator's sparse patterns, and a gate must see every file.
                (self.private / "info/sparse-checkout").unlink(missing_ok=True)
            await self.git.run("reset", "--quiet", "--hard", "--no-recurse-submodules")
            await self.git.run(
                *("hook", "run", "--ignore-missing", "post-checkout"),
                *("--", "0" * len(commit), commit, "1"),
            )
            await self.complete()
        except GitError as error:
            raise Unprepared(CHECKOUT, "failed", error.output) from None

    async def move_to(self, commit: str) -> None:
        """Hold exactly this commit and the ignored files. Never for a task's worktree."""
        if self.exists:
            try:
                await self.git.run(
                    "checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit
                )
                await self.git.run("clean", "-ffdq")
            except GitError:
                pass  # Such as a lock that a killed gate left: start afresh.
            else:
                return await self.complete()
        return await self.create(commit)

    async def complete(self) -> None:
        """Fetch what a checkout only points to, or fail: pointers must never pass for content."""
        if self.uses_lfs is None:
            self.uses_lfs = await self.git.uses_lfs()
        if self.uses_lfs:
            await self._fetch_lfs_content()
        if (self.path / ".gitmodules").exists():
            for command in (
                ("update", "--init", "--recursive", "--force", "--checkout"),
                ("foreach", "--recursive", "git clean -ffdq"),
            ):
                done = await self.git.run("submodule", "--quiet", *command, check=False)
                if not done.ok:
                    await self._insist_on_submodule_remotes()
                    raise Unprepared(CHECKOUT, "could not fetch a submodule", done.stderr)

    async def _fetch_lfs_content(self) -> None:
        if not (settings := await self.git.lfs_filter()):
            raise Unprepared(CHECKOUT, "failed", "Git LFS is not set up: run `git lfs install`.")
        # After `git lfs install --skip-smudge`, a checkout leaves pointers.
        if "--skip" in settings and not (done := await self.git.run("lfs", "pull", check=False)).ok:
            raise Unprepared(CHECKOUT, "could not fetch LFS content", done.stderr)

    async def _insist_on_submodule_remotes(self) -> None:
        """A commit that cannot be fetched is the submission's fault only if the remote answers."""
        look = 'git ls-remote "$(git remote | head -n 1)" HEAD'
        asking = ("submodule", "--quiet", "foreach", "--recursive", look)
        if not (asked := await self.git.run(*asking, timeout=60, check=False)).ok:
            raise Error(
                "remote_unreachable",
                f"A submodule's remote cannot be reached.\n{asked.stderr}",
                "Check the network and the credentials; the queue resumes by itself.",
            )

    async def set_up(self) -> bool:
        """Copy files in and run the set-up command, unless their inputs are as last time."""
        settings, source = self._core.config.worktree, self._core.layout.checkout
        if not (settings.setup or settings.copy):
            return False
        copies = await anyio.to_thread.run_sync(_matching, source, settings.copy)
        locks = b""
        if settings.setup and settings.lockfiles:
            patterns = map(relative, settings.lockfiles)
            locks = (await self.git.run("ls-files", "--stage", "--", *patterns)).stdout
        inputs = repr((settings.setup, copies, locks, self.env))
        stamp = hashlib.sha256(inputs.encode()).hexdigest()
        if self._stamp.exists() and self._stamp.read_text() == stamp:
            return False
        self.forget_set_up()
        await self._copy(source, [name for name, *_ in copies])
        if settings.setup:
            done = await processes.run(
                settings.setup, self.path, timeout=settings.timeout, env=self.env
            )
            if not done.ok:
                raise Unprepared(SETUP, done.ending, done.tail)
            await self.git.run("checkout-index", "--all", "--force", "--index")
        # What it made but git does not ignore will be cleaned away, and must be made again.
        litter = await self.git.run(
            "ls-files",
            "-z",
            "--others",
            "--exclude-standard",
            "--directory",
            "--no-empty-directory",
        )
        text = (
            f"The set-up makes {some(litter.fields)}, which git does not ignore, so it runs before "
            "every gate and tasks start with uncommitted files."
        )
        warning = Error("set_up", text, "Add that to .gitignore, or to .git/info/exclude.")
        self._core.warn(warning.code, warning if litter.fields else None)
        if not litter.fields:
            self._stamp.write_text(stamp)
        return True

    async def ignored(self) -> list[str]:
        """List the ignored files and folders, without looking inside those folders."""
        listing = await self.git.run(
            "status", "--porcelain", "-z", "--no-renames", "--ignored=matching", "-uall"
        )
        return [row[3:].rstrip("/") for row in listing.fields if row.startswith("!! ")]

    def forget_set_up(self) -> None:
        self._stamp.unlink(missing_ok=True)

    async def _copy(self, source: Path, names: list[str]) -> None:
        # Only ignored files: anything else would be committed, and a secret with it.
        asked = terminated(names)
        ignored = await self.git.run("check-ignore", "--stdin", "-z", stdin=asked, check=False)
        try:
            for name in ignored.fields:
                await anyio.to_thread.run_sync(_copy, source / name, self.path / name)
        except OSError as error:
            raise Unprepared(SETUP, "could not copy a file", str(error)) from None

    async def discard(self) -> None:
        """Delete it outright. Only for a worktree that holds nothing of an agent's."""
        core = self._core
        async with core.worktree_lock:
            trash.throw_away(core, self.private, core.layout.state)
        for folder in (self.path, self.withdrawn):
            trash.throw_away(core, folder, core.worktrees)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[tuple[str, int, int]]:
    found = {path for pattern in patterns for path in folder.glob(relative(pattern))}
    return [
        (f"{path.relative_to(folder)}{'/' * path.is_dir()}", stat.st_size, stat.st_mtime_ns)
        for path in sorted(found)
        if ".git" not in path.relative_to(folder).parts and path.exists() and (stat := path.stat())
    ]


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.rmtree(destination, ignore_errors=True)
        shutil.copytree(source, destination, symlinks=True)
    else:
        destination.unlink(missing_ok=True)
        shutil.copy2(source, destination)
