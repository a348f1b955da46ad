"""A checkout of the daemon's own, in which gates, generators and hooks run on candidates.

Each run starts with the candidate's files, the copied files, what the set-up made and the safe
caches, and with nothing else. It also gets a new `.git` folder, which borrows the clean room's
objects. The daemon's own git calls never read that folder, so a run cannot mislead them.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread
from msgspec.structs import replace

from agents_shim.place import OWN_PREFIX
from coordinatord.config import MAX_SLOTS
from coordinatord.git.clean_room import packed_refs
from coordinatord.git.commands import Git, GitError, raw_changes, terminated
from coordinatord.git.recorded_settings import ATTRIBUTES, ConfigEntry
from coordinatord.system import processes
from coordinatord.system.children import Environment, Lifetime
from coordinatord.system.files import write_files
from coordinatord.toolchains.base import Project, Site
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.inventory import Caches, Inventory
from coordinatord.worktrees.name_clashes import clashing_names, ignores_case
from coordinatord.worktrees.setup import CHECKOUT, SETUP, SetUp, SetUpFailed, digest
from coordinatord.worktrees.submodules import Submodule

# The numbers of the workspaces that are not gate slots. Each number also picks a block of ports.
FOR_BUILDING, FOR_PUSHING, FOR_MERGING, FOR_REHEARSING = range(MAX_SLOTS, MAX_SLOTS + 4)
PREFIX = f"{OWN_PREFIX}slot-"
_TEARDOWN_NOTE = "teardown"
# The fingerprint of a set-up that has run, while its changes to tracked files are being undone.
_NOT_REUSABLE = ""
# After `git lfs install --skip-smudge`, a checkout would leave pointers in place of content.
_WITH_LFS_CONTENT = (
    *("-c", "filter.lfs.process=git-lfs filter-process"),
    *("-c", "filter.lfs.smudge=git-lfs smudge -- %f"),
)


@dataclass(frozen=True)
class _Layer:
    """The repository itself or one of its submodules, as it is checked out."""

    git: Git
    index: Path
    repository: Path
    commit: str
    config: bytes


class Workspace:
    """Owns one checkout and the knowledge of what it holds. It serves one caller at a time."""

    def __init__(self, home: WorktreeHome, number: int) -> None:
        self._home, self._room, self.number = home, home.room, number
        self.path = home.folder / f"{PREFIX}{number}"
        self._private = self.path.with_suffix(".private")
        self._tools = self._private / "tools"
        self._teardown_note = self._private / _TEARDOWN_NOTE
        self.is_unused = True
        """Whether no command has run here since the folder was last emptied and rebuilt."""
        self.environment: Environment = {}
        self.overrides: Environment = {}
        """Variables that the next `prepare` sets or removes, for the set-up too."""
        self.project = Project(self.path, ())
        self.forget()

    def forget(self) -> None:
        """Make the next `prepare` empty the folder and rebuild it."""
        # By path in the checkout. The key "" is the repository itself; the others are submodules.
        self._layers: dict[str, _Layer] = {}
        self._files, self._tool_files = Inventory(self.path), Inventory(self._tools)
        # The settings and submodule paths of this checkout. If they change, it is rebuilt.
        self._built_from: object = None
        self.forget_set_up()

    async def remove(self) -> None:
        await self._tear_down()
        self.forget()
        self._home.trash.throw_away(self.path, self._private)

    def forget_set_up(self) -> None:
        self._set_up_fingerprint: str | None = None
        self._files.installed, self._tool_files.installed = {}, {}
        # The .git/config file as the set-up left it, if changed. It may define a merge driver.
        self._git_config: bytes | None = None
        self._copied: list[str] = []

    @property
    def git(self) -> Git:
        """A git that works on these files, and stores objects in the clean room."""
        return self._layers[""].git

    async def prepare(
        self, commit: str, keep_set_up: bool = False, with_command: bool = True
    ) -> bool:
        """Check out a commit and set it up. Return whether the set-up had to run.

        With `keep_set_up`, the set-up of the last commit is kept if it is intact. Without
        `with_command`, files are copied in and nothing is installed.
        """
        submodules = await self._home.submodules.of(
            commit, self._home.settings.config.target.remote
        )
        is_intact = await self._check_out(commit, submodules)
        site = Site(Project(self.path, self._files.files), self._tools, self._home.layout.checkout)
        variables = {**self.overrides, **self._home.port_variables(self._private, self.number)}
        settings = self._home.settings.config.worktree
        set_up = SetUp(site, settings if with_command else replace(settings, setup=None), variables)
        fingerprint = await set_up.fingerprint(commit)
        self.environment, self.project = set_up.environment, site.project
        self._files.caches = self._tool_files.caches = self._caches(set_up, site.project)
        last = self._set_up_fingerprint
        if is_intact and last and (keep_set_up or fingerprint == last):
            return False
        has_leftovers = self._files.installed or self._tool_files.installed or self._git_config
        self.forget_set_up()
        if has_leftovers or not is_intact or self._home.teardowns.is_due(self._teardown_note):
            await self._check_out(commit, submodules)
        runs_command = with_command and bool(settings.setup)
        self.is_unused &= not runs_command
        if with_command:
            self._home.teardowns.require(self._teardown_note, self._variables)
        await self._set_up(set_up)
        self._set_up_fingerprint = _NOT_REUSABLE
        # This undoes the set-up's changes to tracked files.
        if runs_command:
            await self._check_out(commit, submodules)
            # `is_unused` was cleared above. It is true again only if `_check_out` had to empty the
            # folder, which also deleted what the set-up installed.
            if self.is_unused:
                raise SetUpFailed(SETUP, "damaged the checkout", "")
        self._set_up_fingerprint = fingerprint
        return True

    def _caches(self, set_up: SetUp, project: Project) -> Caches:
        known = [pattern for each in set_up.toolchains for pattern in each.caches(project)]
        installed = [pattern for each in set_up.toolchains for pattern in each.installed_caches]
        return Caches((*known, *self._home.settings.config.worktree.keep), tuple(installed))

    async def _set_up(self, set_up: SetUp) -> None:
        self._copied = await set_up.copy_files()
        self._write_ignore_rules()
        try:
            await set_up.install(self._room.settings.global_file)
        except SetUpFailed:
            await self._tear_down()
            raise
        for inventory in (self._files, self._tool_files):
            await anyio.to_thread.run_sync(inventory.record_installed)
        with suppress(OSError):
            if (config := (self.path / ".git/config").read_bytes()) != self._layers[""].config:
                self._git_config = config

    async def _check_out(self, commit: str, submodules: Sequence[Submodule]) -> bool:
        """Make the files match this commit. Return whether the installed files are intact."""
        layers = {"": self._layer("", self._room.path, commit, None)}
        layers |= {s.path: self._layer(s.path, s.mirror, s.commit, s.url) for s in submodules}
        settings = self._home.settings.config.worktree
        built_from = self._room.settings.digest, settings.keep, [*layers]
        can_update = False
        with suppress(OSError, GitError):
            can_update = built_from == self._built_from and await self._can_update(layers)
        if not can_update or self._set_up_fingerprint is None:
            await self._tear_down()
        # If this were cut short, the inventory would no longer match the files.
        with anyio.CancelScope(shield=True):
            if can_update:
                with suppress(OSError, GitError):
                    return await self._update(layers)
                await self._tear_down()
            self._empty()
            try:
                await self._update(layers)
                await self._require_lfs()
            except GitError as error:
                raise SetUpFailed(CHECKOUT, "failed", error.output) from None
            self._built_from = built_from
        return True

    async def _tear_down(self) -> None:
        """Run the teardown while the set-up's files are still there."""
        if self._home.teardowns.is_due(self._teardown_note):
            # First, so that a set-up is not reused if its teardown is cut short.
            self.forget_set_up()
            await self._home.teardowns.run(self._teardown_note, self.path)

    def _layer(self, path: str, repository: Path, commit: str, url: str | None) -> _Layer:
        index = self._private / "indexes" / digest(path)[:16]
        git = self._room.git_for(repository, self.path / path, index)
        remote = self._home.settings.config.target.remote
        if url is not None:
            config = self._room.submodule_config(url, ConfigEntry("core.bare", "false"))
        elif self._room.is_named(remote):
            refspec = f"+refs/heads/*:refs/remotes/{remote}/*"
            config = self._room.settings.repository_config(
                ConfigEntry(f"remote.{remote}.fetch", refspec)
            )
        else:
            config = self._room.settings.repository_config()
        return _Layer(git, index, repository, commit, config)

    async def _can_update(self, layers: Mapping[str, _Layer]) -> bool:
        """Say whether the checkout can be updated in place, instead of being rebuilt.

        Git rewrites only the files that differ between two commits. A changed .gitattributes can
        affect other files too, so it needs a rebuild. If a changed path lies in something that the
        set-up installed, the set-up is marked to run again.
        """
        for path, new in layers.items():
            if (old := self._layers[path]).commit != new.commit:
                for name in await self._room.git_for(new.repository).diff(old.commit, new.commit):
                    if os.path.basename(name) == ".gitattributes":
                        return False
                    if self._files.is_installed(os.path.join(path, name)):
                        self.forget_set_up()
        return True

    def _empty(self) -> None:
        self.forget()
        self._home.create()
        self._home.trash.throw_away(self.path, self._tools, self._private / "indexes")
        for folder in (self.path, self._tools, self._private / "indexes"):
            folder.mkdir(parents=True)
        self.is_unused = True

    async def _update(self, layers: dict[str, _Layer]) -> bool:
        """Delete what runs left, and check out each layer. Return whether the set-up is intact."""
        # Cleared during the update, so that a failure here makes the next call rebuild the folder.
        built_from, self._built_from = self._built_from, None
        is_intact = True
        for inventory in (self._files, self._tool_files):
            intact, unwanted = await anyio.to_thread.run_sync(inventory.sweep)
            self._home.trash.throw_away(*unwanted)
            is_intact &= intact
        skips_lfs = "--skip" in (self._room.settings.value("filter.lfs.process") or "")
        for path, layer in layers.items():
            await layer.git.run(
                *(_WITH_LFS_CONTENT if skips_lfs else ()),
                *("read-tree", "--reset", "-u", "--no-recurse-submodules", layer.commit),
            )
            self._write_git_folder(path, layer)
        self._files.git_folders = {os.path.join(path, ".git/") for path in layers}
        await anyio.to_thread.run_sync(self._files.record_checked_out)
        self._layers, self._built_from = layers, built_from
        return is_intact

    def _write_git_folder(self, path: str, layer: _Layer) -> None:
        """Write what a fresh clone would have, with HEAD detached at the commit."""
        folder = self.path / path / ".git"
        files = {
            "HEAD": f"{layer.commit}\n".encode(),
            "config": layer.config,
            "objects/info/alternates": bytes(layer.repository / "objects") + b"\n",
        }
        sources = {name: layer.repository / name for name in ("shallow", ATTRIBUTES)}
        if not path:
            files["config"] = self._git_config or layer.config
            files["packed-refs"] = packed_refs({**self._target_refs(), **self._room.tags})
        files |= {name: source.read_bytes() for name, source in sources.items() if source.exists()}
        write_files(folder, files)
        for name in ("refs/heads", "refs/tags", "hooks", "info"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        # copy2 keeps the index's mtime, which git uses to decide which cached entries to trust.
        shutil.copy2(layer.index, folder / "index")
        if not path:
            self._write_ignore_rules()

    def _write_ignore_rules(self) -> None:
        """Ignore the copied files. The operator may ignore them by a rule that a clone lacks."""
        escaped = (re.sub(r"[*?\[\\ ]", r"\\\g<0>", name) for name in self._copied)
        rules = "".join(f"/{name}\n" for name in escaped)
        write_files(self.path / ".git", {"info/exclude": os.fsencode(rules)})

    def _target_refs(self) -> dict[str, str]:
        target = self._home.settings.config.target
        refs = [
            target.ref,
            *([f"refs/remotes/{target}"] if self._room.is_named(target.remote) else []),
        ]
        return dict.fromkeys(refs, self._room.tip.commit)

    async def _require_lfs(self) -> None:
        """Fail if LFS is needed but not set up, so that no gate runs on LFS pointer files."""
        if not self._room.settings.value("filter.lfs.smudge") and await self.git.uses_lfs():
            raise SetUpFailed(CHECKOUT, "failed", "Git LFS is not set up: run `git lfs install`.")

    def put_on_branch(self, branch: str, commit: str) -> None:
        """Until the next `prepare`, let HEAD be a branch at this commit. The files stay."""
        ref = f"refs/heads/{branch}"
        write_files(
            self.path / ".git", {ref: f"{commit}\n".encode(), "HEAD": f"ref: {ref}\n".encode()}
        )

    @property
    def _variables(self) -> Environment:
        return {**self.environment, "COORDINATORD_SLOT": str(self.number)}

    @contextmanager
    def _run_environment(self) -> Iterator[Environment]:
        self.is_unused = False
        with tempfile.TemporaryDirectory(prefix="coord-", ignore_cleanup_errors=True) as scratch:
            yield {**self._variables, "TMPDIR": scratch}

    async def run(
        self,
        command: str | Sequence[str],
        timeout: float,
        log: Path | None = None,
        variables: Environment | None = None,
        on_line: Callable[[str], None] | None = None,
        scope: anyio.CancelScope | None = None,
        folder: Path | None = None,
    ) -> processes.Finished:
        """Run a script, in which any failing step is a failure, or an argument list."""
        argv = processes.strict_shell(command) if isinstance(command, str) else command
        with self._run_environment() as env:
            return await processes.run(
                argv,
                folder or self.path,
                timeout=timeout,
                env={**env, **(variables or {})},
                log=log,
                on_line=on_line,
                with_stderr=True,
                scope=scope,
            )

    @contextmanager
    def git_for_programs(self, **variables: str) -> Iterator[Git]:
        """Give a git that uses the run's own `.git`, for calls that start hooks or drivers."""
        with self._run_environment() as env:
            yield Git(self.path, {**env, **variables}, Lifetime.SUPERVISED)

    async def tree_with(self, paths: Sequence[str]) -> str:
        """Store the commit's tree with these paths as they are now, and return its id."""
        # In a copy of the index, since the real one must keep describing the checked-out files.
        env = {"GIT_INDEX_FILE": str(shutil.copy2(self._layers[""].index, self._private / "index"))}
        await self.git.run(
            "update-index", "--add", "--remove", "-z", "--stdin", stdin=terminated(paths), env=env
        )
        return (await self.git.run("write-tree", env=env)).text

    async def altered_files(self) -> list[str]:
        """Return the tracked files that no longer match the commit."""
        if not await anyio.to_thread.run_sync(self._files.checkout_was_touched):
            return []
        altered: list[str] = []
        for path, layer in self._layers.items():
            listing = await layer.git.run(
                *("-c", "diff.autoRefreshIndex=true", "diff", "--raw", "-z", "--no-abbrev"),
                *("--no-renames", "--ignore-submodules=all", layer.commit, "--"),
                check=False,
            )
            if not listing.ok:
                return ["the checkout itself"]
            changes = dict(raw_changes(listing.fields))
            blobs = {name: c.old.blob for name, c in changes.items() if c.old and c.new}
            names = changes.keys() - await layer.git.byte_for_byte(blobs)
            if names and ignores_case(self.path):
                tracked = await layer.git.files(layer.commit)
                for group in clashing_names(tracked, self.path / path):
                    # One file cannot match them all, so it is intact if it matches any.
                    if not names.issuperset(group):
                        names.difference_update(group)
            altered += sorted(os.path.join(path, name) for name in names)
        return altered


def remove_workspaces(home: WorktreeHome) -> None:
    """Remove the workspaces of an earlier daemon, since their contents are unknown."""

    async def tear_down_and_remove(folder: Path, private: Path) -> None:
        # If a new workspace needed the folder first, it has run the teardown and now owns it.
        if await home.teardowns.run(private / _TEARDOWN_NOTE, folder):
            home.trash.throw_away(folder, private)

    for folder in {path.with_suffix("") for path in home.folder.glob(f"{PREFIX}*")}:
        private = folder.with_suffix(".private")
        if home.teardowns.is_due(private / _TEARDOWN_NOTE):
            home.spawn(tear_down_and_remove, folder, private)
        else:
            home.trash.throw_away(folder, private)
    # In format version 1 they were worktrees of the operator's repository.
    home.git_trash.throw_away(*home.layout.common.glob(f"worktrees/{PREFIX}*"))
