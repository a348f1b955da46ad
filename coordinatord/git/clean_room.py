"""The daemon's own repository, in which all that lands is merged, committed and pushed.

Agents, their hooks and the operator all change the repository that they share: its config, its refs
and its shallow boundary. Nothing here depends on those. Objects are copied between the two
repositories by id, never by ref name.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.to_thread

from coordinatord.git.commands import Git, GitError
from coordinatord.git.recorded_settings import (
    ATTRIBUTES,
    ConfigEntry,
    RecordedSettings,
    absolute_url,
)
from coordinatord.git.target_tip import TargetTip
from coordinatord.system.children import Lifetime
from coordinatord.system.files import replace_file, write_files
from coordinatord.system.layout import REFS, Layout

TIP_REF = f"{REFS}/target"
# A merge driver needs a checkout, and this repository is bare. So each driver is replaced by a
# command that prints this marker and fails.
NEEDS_DRIVER = "coordinatord-needs-driver"
QUIET_FETCH = (
    *("fetch", "--quiet", "--no-tags", "--no-write-fetch-head"),
    *("--no-auto-gc", "--no-recurse-submodules"),
)
# Each commit that is taken in adds a pack, and many packs slow every git call.
MAX_NEW_PACKS = 40


class CleanRoom:
    """Owns the daemon's repository and the recorded settings that it uses."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self.path = layout, layout.clean_room
        self.objects = self.path / "objects"
        self.settings = RecordedSettings(layout)
        self.env = {"GIT_DIR": str(self.path), **self.settings.env}
        self.tip = TargetTip()
        self.git = Git(self.path, self.env)
        # `reader` also sees the shared repository's objects. Never create objects with it: git
        # would skip writing one that the shared repository already has.
        self.reader = Git(
            self.path,
            self.env | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": _quoted(layout.common / "objects")},
        )
        self._operator_git = Git(layout.checkout, lifetime=Lifetime.AWAITED)
        self._taken_in: set[str] = set()
        self._new_packs = 0
        self._merging_at: tuple[str, Git] | None = None
        self._attributes_lock = anyio.Lock()
        self.tags: Mapping[str, str] = {}
        """The target repository's tags: each ref with its object."""

    async def open(self) -> None:
        """Create the repository if there is none. The settings must have been read."""
        if not self.path.exists():
            await self._create()
        self.apply_settings()
        shutil.rmtree(self.path / "attributes", ignore_errors=True)
        # The ref is set again from the database. A power cut may have left it empty.
        (self.path / TIP_REF).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            self.tags = parse_refs(os.fsdecode((self.path / "tags").read_bytes()))

    async def _create(self) -> None:
        draft, common = self.path.with_suffix(".new"), self._layout.common
        shutil.rmtree(draft, ignore_errors=True)
        await anyio.to_thread.run_sync(_link_objects, common / "objects", draft / "objects")
        (draft / "refs").mkdir()
        write_files(draft, {"HEAD": f"ref: {TIP_REF}\n".encode(), "config": self._config()})
        # A `fetch --depth` can hide history without deleting it. Keep the shallow boundary only if
        # the older commits are really missing.
        if (common / "shallow").exists():
            boundary = (common / "shallow").read_bytes()
            git = Git(draft, self.env | {"GIT_DIR": str(draft)})
            if not (
                await git.run("rev-list", "--quiet", "--stdin", stdin=boundary, check=False)
            ).ok:
                write_files(draft, {"shallow": boundary, "history-missing": b""})
        draft.rename(self.path)

    def _config(self) -> bytes:
        keys = (entry.key for entry in self.settings.recorded.entries)
        drivers = [key for key in keys if re.fullmatch(r"merge\..+\.driver", key)]
        return self.settings.repository_config(
            ConfigEntry("core.bare", "true"),
            # The user's global hooks must not run here, where there are no files.
            ConfigEntry("core.hooksPath", str(self.path / "unused-hooks")),
            *(ConfigEntry(key, f"echo {NEEDS_DRIVER} >&2; false") for key in drivers),
        )

    def apply_settings(self) -> None:
        (self.path / "info").mkdir(exist_ok=True)
        replace_file(self.path / "config", self._config())
        replace_file(self.path / ATTRIBUTES, os.fsencode(self.settings.recorded.attributes))

    def submodule_config(self, url: str, *more: ConfigEntry) -> bytes:
        remote = ConfigEntry("remote.origin.url", url)
        return self.settings.repository_config(remote, *more, with_remotes=False)

    def git_for(
        self, repository: Path, files: Path | None = None, index: Path | None = None
    ) -> Git:
        """Return a git for this repository or a submodule's mirror, with a checkout if given."""
        env = self.env | {"GIT_DIR": str(repository)}
        if not files:
            return Git(repository, env)
        env |= {"GIT_WORK_TREE": str(files), "GIT_INDEX_FILE": str(index)}
        return Git(files, env, Lifetime.AWAITED)

    def is_named(self, remote: str) -> bool:
        """Say whether `remote` is the name of a git remote, and not a path or a URL."""
        return bool(self.settings.value(f"remote.{remote}.url"))

    def address(self, remote: str) -> str:
        """Return the name or absolute URL by which git in the clean room reaches this remote."""
        return remote if self.is_named(remote) else absolute_url(remote, self._layout.checkout)

    @property
    def lacks_history(self) -> bool:
        """Whether it was made from a shallow clone. A fresh clone would have all the history."""
        return (self.path / "history-missing").exists() and (self.path / "shallow").exists()

    def note_history_complete(self) -> None:
        (self.path / "history-missing").unlink()

    async def has(self, commit: str) -> bool:
        return bool(await self.git.resolve(f"{commit}^{{commit}}"))

    async def take_in(self, ids: Iterable[str], known: str | None) -> None:
        """Copy commits here from the shared repository, apart from the history of `known`."""
        if not (new := set(ids) - self._taken_in - {known}):
            return
        wanted = "".join(f"{line}\n" for line in (*new, *([f"^{known}"] if known else [])))
        await self.reader.run(
            *("pack-objects", "--quiet", "--revs", "--non-empty", "--window=0"),
            self.objects / "pack/pack",
            stdin=wanted.encode(),
        )
        self._taken_in |= new
        self._new_packs += 1

    async def compact(self) -> None:
        """Join small packs, if there are many. No object is deleted, so none needs a ref."""
        if self._new_packs >= MAX_NEW_PACKS:
            self._new_packs = 0
            await self.git.run("repack", "-d", "-l", "-n", "--quiet", "--geometric=2", check=False)

    async def hand_out(self, *refspecs: str, options: Iterable[str] = ()) -> None:
        """Copy objects from here into the shared repository. Each refspec starts with an id."""
        # A fetch can trip over another fetch, or over a worktree that is being added.
        for attempt in range(4):
            fetched = await self._operator_git.run(
                *("-c", "protocol.version=2", *QUIET_FETCH, *options, str(self.path), *refspecs),
                env={"GIT_ALLOW_PROTOCOL": "file"},
                check=False,
            )
            if fetched.ok:
                return
            await anyio.sleep(0.05 * attempt)
        raise GitError("fetch", fetched.stderr)

    def keep_tip(self, commit: str) -> None:
        """Point a ref at the target's tip, so that a fetch asks only for what is newer."""
        (self.path / TIP_REF).parent.mkdir(exist_ok=True)
        replace_file(self.path / "tip", f"{commit}\n".encode())
        (self.path / "tip").replace(self.path / TIP_REF)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        if tags != self.tags:
            replace_file(self.path / "tags", packed_refs(tags))
            self.tags = tags

    async def merging_git(self, tip: str) -> Git:
        """Return a git that merges by the attributes of this commit, and of no other.

        Git reads them from the folder that it runs in, so it gets a folder that holds only those.
        """
        async with self._attributes_lock:
            if not self._merging_at or self._merging_at[0] != tip:
                self._merging_at = tip, await self._with_attributes(tip)
            return self._merging_at[1]

    async def _with_attributes(self, tip: str) -> Git:
        listing = await self.git.run("ls-tree", "-r", "-z", "--name-only", tip)
        names = [name for name in listing.fields if f"/{name}".endswith("/.gitattributes")]
        contents = await self.git.read(f"{tip}:{name}" for name in names)
        files = {name: content or b"" for name, content in zip(names, contents, strict=True)}
        folder = self.path / "attributes" / hashlib.sha256(ascii(files).encode()).hexdigest()[:16]
        if not folder.exists():
            (draft := folder.with_suffix(".new")).mkdir(parents=True, exist_ok=True)
            write_files(draft, {name: text for name, text in files.items() if _is_inside(name)})
            draft.rename(folder)
        return Git(folder, self.env | {"GIT_WORK_TREE": str(folder)})


def parse_refs(listing: str) -> dict[str, str]:
    """Read lines of an id and a ref, as `ls-remote` prints them."""
    rows = (re.split(r"[ \t]", line, maxsplit=1) for line in listing.split("\n") if line)
    return {ref: id for id, ref in rows if not ref.endswith("^{}")}


def packed_refs(refs: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{id} {ref}\n" for ref, id in refs.items()))


def _is_inside(name: str) -> bool:
    return ".." not in name.split("/")


def _quoted(path: Path) -> str:
    """Git would split a path that holds a colon, unless it is quoted."""
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", str(path)))


def _link_objects(source: Path, destination: Path) -> None:
    """Share the object files by hard links, which git's clean-up in the source cannot undo."""
    (destination / "pack").mkdir(parents=True)
    # The second pass finds the new pack of a gc that ran during the first.
    for pattern in ("??/*", "pack/pack-*", "pack/pack-*"):
        for file in source.glob(pattern):
            if not (copy := destination / file.relative_to(source)).exists():
                copy.parent.mkdir(exist_ok=True)
                with suppress(FileNotFoundError):
                    try:
                        os.link(file, copy)
                    except OSError:  # Some file systems have no hard links.
                        shutil.copy(file, copy)
    if (alternates := source / "info/alternates").exists():
        lines = os.fsdecode(alternates.read_bytes()).splitlines()
        borrowed = "".join(f"{source / line}\n" for line in lines if line[:1] not in ("", "#"))
        write_files(destination, {"info/alternates": os.fsencode(borrowed)})
