"""The daemon's own copy of the operator's git settings and hooks.

All worktrees share one git config, so any agent can change it. The settings that decide what is
built and where it goes are therefore recorded, and a change to one of them counts only if it is
known to be the operator's. All other settings, such as credentials, follow the operator's files.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec

from agents_shim.place import TASK_PREFIX
from coordinatord.git.commands import Git
from coordinatord.git.hooks import Hooks, read_hooks
from coordinatord.system.files import replace_file, stamp
from coordinatord.system.layout import Layout

_RECORDED = re.compile(
    r"(remote\..+\.(url|pushurl|vcs)|(url|author|committer|merge|filter|hook|gpg)\..+"
    r"|user\.(name|email|signingkey)|commit\.gpgsign|push\.(gpgsign|pushoption)|lfs\.(url|pushurl)"
    r"|lfs\.fetch(in|ex)clude|diff\.(renames|renamelimit|algorithm)"
    r"|core\.(autocrlf|eol|safecrlf|symlinks|filemode|attributesfile|excludesfile|whitespace))"
)
# These describe the operator's own repository, or would let git overlook a changed file.
_LEFT_OUT = re.compile(
    r"((extensions|branch|include|includeif|index|feature|gc|maintenance|attr)\..+"
    r"|remote\..+\.(fetch|push|mirror)|submodule\.(recurse|active)|lfs\.storage"
    r"|core\.(bare|worktree|repositoryformatversion|hookspath|sparsecheckout.*|splitindex"
    r"|fsmonitor.*|untrackedcache|ignorestat|trustctime|checkstat|sharedrepository))"
)
HOOKS, ATTRIBUTES = "hooks", "info/attributes"


class ConfigEntry(NamedTuple):
    """One line of git's config."""

    key: str
    value: str
    is_global: bool = False


class Recording(msgspec.Struct, frozen=True):
    """The settings that only the operator may change."""

    entries: list[ConfigEntry] = []
    hooks: Hooks = Hooks()
    attributes: str = ""

    def by_name(self) -> dict[str, object]:
        values: dict[str, list[str]] = {}
        for entry in self.entries:
            values.setdefault(entry.key, []).append(entry.value)
        return {**values, HOOKS: self.hooks, ATTRIBUTES: self.attributes}

    def differences(self, other: Recording) -> set[str]:
        ours, theirs = self.by_name(), other.by_name()
        return {name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)}

    def added_safeguards(self, newer: Recording) -> set[str]:
        """Name the changes that only add a check: signing switched on, or a hook where none was."""
        names = set()
        ours, theirs = self.by_name(), newer.by_name()
        if theirs.get("commit.gpgsign") == ["true"] and ours.get("commit.gpgsign") != ["true"]:
            signing = ("commit.gpgsign", "user.signingkey", "gpg.")
            names = {name for name in theirs if name.startswith(signing)}
        old, new = self.hooks, newer.hooks
        only_adds = old.folder == new.folder and old.files.items() <= new.files.items()
        # An installer that ran in a task's worktree writes that worktree's path into the hook.
        if only_adds and TASK_PREFIX not in ascii(new):
            names.add(HOOKS)
        return names

    def updated(self, other: Recording, names: set[str]) -> Recording:
        """Return a copy that has the other's values for these names."""
        return Recording(
            [entry for entry in self.entries if entry.key not in names]
            + [entry for entry in other.entries if entry.key in names],
            other.hooks if HOOKS in names else self.hooks,
            other.attributes if ATTRIBUTES in names else self.attributes,
        )


class RecordedSettings:
    """Owns the recording, and the config files through which the daemon's git reads it."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._operator_git = layout, Git(layout.checkout)
        self._folder = layout.state / "git-settings"
        self._record_file = self._folder / "recorded.json"
        self.global_file, self._local_file = self._folder / "global", self._folder / "local"
        self.env = {"GIT_CONFIG_GLOBAL": str(self.global_file), "GIT_CONFIG_NOSYSTEM": "1"}
        self.recorded = Recording()
        # What the operator's files said when they were last read.
        self._seen: Recording | None = None
        self._followed: list[ConfigEntry] = []
        self._sources: set[Path] = set()
        self._stamps: object = None
        self._lock = anyio.Lock()
        self.object_format = "sha1"
        if self._record_file.exists():
            stored = json.loads(self._record_file.read_bytes())
            self.recorded, self._seen = msgspec.convert(stored, tuple[Recording, Recording])

    @property
    def current(self) -> Recording:
        """What the operator's files say now, whoever changed them."""
        return self._seen or self.recorded

    @property
    def pending(self) -> list[str]:
        """The names of the settings that changed, but whose new value is not yet in force."""
        return sorted(self.recorded.differences(self.current))

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self.recorded).encode()).hexdigest()

    def value(self, key: str) -> str | None:
        entries = reversed([*self._followed, *self.recorded.entries])
        return next((entry.value for entry in entries if entry.key == key), None)

    async def refresh(self, is_trusted: Callable[[str], bool]) -> bool:
        """Read the operator's files if they changed, and take over the changes that are trusted.

        Return whether any setting that the daemon uses is now different.
        """
        async with self._lock:
            if self._stamps == self._current_stamps():
                return False
            before = self.recorded, self._followed
            current = await self._read()
            if self._seen is None:
                self._store(current, current)
            else:
                changed = current.differences(self._seen)
                # Ignoring the operator's new safeguard would do more harm than obeying an agent's.
                trusted = changed & self.recorded.added_safeguards(current)
                trusted.update(filter(is_trusted, changed))
                self._store(self.recorded.updated(current, trusted), current)
            return before != (self.recorded, self._followed)

    async def accept(self, is_wanted: Callable[[str], bool]) -> list[str]:
        """Apply pending changes because the operator accepted them, and return their names."""
        async with self._lock:
            current = self.current  # Not read again, so that only announced changes are accepted.
            names = set(filter(is_wanted, current.differences(self.recorded)))
            self._store(self.recorded.updated(current, names), current)
            return sorted(names)

    def _current_stamps(self) -> dict[Path, object]:
        return {path: stamp(path) for path in self._sources}

    async def _read(self) -> Recording:
        layout, stamps = self._layout, self._current_stamps()
        listing = await self._operator_git.run(
            "config", "--list", "-z", "--show-scope", "--show-origin"
        )
        entries, sources = [], {layout.common / ATTRIBUTES, *_usual_config_files(layout)}
        fields = iter(listing.fields)
        for scope, origin, line in zip(fields, fields, fields, strict=True):
            key, has_value, value = line.partition("\n")
            if key == "extensions.objectformat":
                self.object_format = value
            # Settings from the environment reach every git call by themselves.
            if scope != "command":
                sources.add(layout.checkout / origin.removeprefix("file:"))
            if scope != "command" and not _LEFT_OUT.fullmatch(key):
                value = self._from_anywhere(key, value) if has_value else "true"
                entries.append(ConfigEntry(key, value, scope not in ("local", "worktree")))
        hooks, hook_files = await read_hooks(self._operator_git, layout.common)
        attributes = layout.common / ATTRIBUTES
        self._followed = [entry for entry in entries if not _RECORDED.fullmatch(entry.key)]
        self._sources = sources | hook_files
        # Keep the stamps from before the read, so that a change during it is noticed next time.
        self._stamps = {path: stamps.get(path, stamp(path)) for path in self._sources}
        return Recording(
            [entry for entry in entries if _RECORDED.fullmatch(entry.key)],
            hooks,
            os.fsdecode(attributes.read_bytes()) if attributes.exists() else "",
        )

    def _from_anywhere(self, key: str, value: str) -> str:
        if re.fullmatch(r"remote\..+\.(push)?url", key):
            return absolute_url(value, self._layout.checkout)
        return value

    def _store(self, recorded: Recording, seen: Recording) -> None:
        stamps, self._stamps = self._stamps, None  # If writing fails, the next refresh repeats it.
        self._folder.mkdir(exist_ok=True)
        everything = [*self._followed, *recorded.entries]
        replace_file(self.global_file, config_text(e for e in everything if e.is_global))
        replace_file(self._local_file, config_text(e for e in self._followed if not e.is_global))
        stored = json.dumps(msgspec.to_builtins((recorded, seen)))
        replace_file(self._record_file, stored.encode(), durable=True)
        self.recorded, self._seen, self._stamps = recorded, seen, stamps

    def repository_config(self, *overrides: ConfigEntry, with_remotes: bool = True) -> bytes:
        """Return the config file for a repository of the daemon's."""
        own = [
            ConfigEntry(
                "core.repositoryformatversion", "0" if self.object_format == "sha1" else "1"
            ),
            ConfigEntry("include.path", str(self._local_file)),
            # Large files are stored once, where the agents' commits put them.
            ConfigEntry("lfs.storage", str(self._layout.common / "lfs")),
            ConfigEntry("gc.auto", "0"),
            ConfigEntry("maintenance.auto", "false"),
        ]
        if self.object_format != "sha1":
            own.append(ConfigEntry("extensions.objectformat", self.object_format))
        # Recorded global settings are repeated here, to override the user's real global config,
        # which gates read. Settings with several values are not, since git would use each twice.
        recorded = [
            entry
            for entry in self.recorded.entries
            if not (entry.is_global and entry.key.startswith(("remote.", "push.", "hook.")))
            and (with_remotes or not entry.key.startswith(("remote.", "lfs.url")))
        ]
        return config_text([*own, *recorded, *overrides])


def absolute_url(url: str, checkout: Path) -> str:
    """Return a remote's address in a form that also works outside the operator's checkout."""
    is_path = url.startswith(("./", "../")) or (":" not in url and (checkout / url).exists())
    return os.path.normpath(checkout / url) if is_path and url else url


def _usual_config_files(layout: Layout) -> Iterator[Path]:
    """Yield the config files that git would read if they were created."""
    yield layout.private / "config.worktree"
    yield Path(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig")
    yield Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/config")


def config_text(entries: Iterable[ConfigEntry]) -> bytes:
    def quoted(text: str) -> str:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        return f'"{escaped}"'

    lines = []
    for entry in entries:
        section, *middle, name = entry.key.split(".")
        header = f"{section} {quoted('.'.join(middle))}" if middle else section
        lines.append(f"[{header}]\n\t{name} = {quoted(entry.value)}\n")
    return os.fsencode("".join(lines))
