"""Keeps the settings that are in force, which are not always those in coordinator.toml.

Git rewrites that file whenever the operator checks out another branch or a held submission. So the
settings in force are a copy in the state folder. The copy changes for two reasons only: the
operator edited the file, or the file changed on the target.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile

import anyio
import msgspec
from msgspec.structs import replace

from agents_shim.protocol import USAGE, Error
from coordinatord.config import Config
from coordinatord.config.base import parse
from coordinatord.git import trees
from coordinatord.git.commands import Git
from coordinatord.system.files import replace_file, stamp
from coordinatord.system.layout import CONFIG_NAME, REFS, Layout

_REFLOG_ENTRIES = 100
_OWN_COMMITS = ("commit:", "commit (initial):", "commit (amend):", "revert:")


class _Seen(msgspec.Struct, frozen=True):
    """How things stood when the file, and the target's version of it, were last looked at."""

    content: bytes | None = None
    branch: str | None = None
    committed_blob: str | None = None
    target: str | None = None
    target_blob: str | None = None


class Settings:
    """Owns the settings in force, and says what is wrong with the file."""

    def __init__(self, layout: Layout, saves: bool = True) -> None:
        self._layout, self._saves, self._git = layout, saves, Git(layout.checkout)
        self._seen_file = layout.state / "settings-seen.json"
        self._seen, self._stamps = _Seen(), object()
        self._is_undecided = False
        self._lock = anyio.Lock()
        self.on_change: Callable[[str], None] = lambda _: None
        """Called with the reason, each time that other settings come into force."""
        self._file_error: Error | None = None
        self._file_config: Config | None = None
        with suppress(OSError, ValueError, Error):
            seen = msgspec.json.decode(self._seen_file.read_bytes(), type=_Seen)
            self._content = layout.config_copy.read_bytes()
            self.config, self._seen = parse(layout.config_copy, Config, self._content), seen
            return
        self._content = self._read_file()
        self.config = parse(layout.config, Config, self._content)

    @property
    def problem(self) -> Error | None:
        if self._file_error or self._file_config in (None, self.config):
            return self._file_error
        return Error(
            "other_settings",
            f"{CONFIG_NAME} in your checkout differs from the settings in force, which are kept in "
            f"{self._layout.config_copy}. They change when you edit the file, not when git does.",
            "To put the file in force as it is: coordinatord accept config",
        )

    def _read_file(self) -> bytes:
        layout = self._layout
        try:
            return layout.config.read_bytes()
        except FileNotFoundError:
            restore = shlex.join(["cp", str(layout.config_copy), str(layout.config)])
            advice = restore if layout.config_copy.exists() else "coordinatord init"
            raise Error("no_config", f"{layout.config} does not exist.", advice, USAGE) from None
        except OSError as error:
            text = f"{CONFIG_NAME}: it cannot be read ({error.strerror})."
            raise Error("bad_config", text, f"Correct {layout.config}.", USAGE) from None

    async def open(self) -> None:
        """Look at the file for the first time. Raise if the operator's last edit broke it."""
        await self.reload()
        error = self._file_error
        if error and error.code == "bad_config" and await self._is_edit(self._read_file()):
            raise error

    def _current_stamps(self) -> object:
        private = self._layout.private
        # If git was busy at the last check, check again when its index or HEAD changes.
        others = ("index", "index.lock", "HEAD", "logs/HEAD") if self._is_undecided else ()
        return stamp(self._layout.config), [stamp(private / name) for name in others]

    async def reload(self, surely: bool = False) -> None:
        """Read the file if it looks different, and put it in force if the operator edited it."""
        if self._stamps == self._current_stamps() and not surely:
            return
        async with self._lock:
            stamps = self._current_stamps()
            try:
                await self._judge(self._read_file())
                self._file_error = None
            except Error as error:
                self._file_error = error
            self._stamps = stamps

    async def _judge(self, content: bytes) -> None:
        self._is_undecided, self._file_config = False, None
        self._file_config = parse(self._layout.config, Config, content)
        if content == self._seen.content:
            return
        is_edit = self._seen.content is None or await self._is_edit(content)
        branch, committed = await self._branch(), await self._git.resolve(f"HEAD:{CONFIG_NAME}")
        # Git may have written the file again while it was being asked.
        if is_edit is None or content != self._read_file():
            self._is_undecided = True
            return
        if is_edit:
            await self._apply_edit(content, self._file_config)
        self._note(content=content, branch=branch, committed_blob=committed)

    async def _apply_edit(self, content: bytes, config: Config) -> None:
        """Put an edit in force. If it was made to another branch's version, apply only its diff."""
        before = self._seen.content
        if before is not None and before != self._content:
            merged = await trees.merge_texts(self._git, before, self._content, content, "--theirs")
            with suppress(Error):
                config, content = parse(self._layout.config, Config, merged), merged or content
        self._put_in_force(content, config, f"{CONFIG_NAME} was reloaded.")

    async def accept_file(self) -> None:
        """Put the file in force as it is, for `coordinatord accept config`."""
        async with self._lock:
            content = self._read_file()
            config = parse(self._layout.config, Config, content)
            self._put_in_force(content, config, f"{CONFIG_NAME} was accepted.")
            self._note(content=content)

    async def _is_edit(self, content: bytes) -> bool | None:
        """Say whether the operator wrote this content, or return None if it is too early to say."""
        git = self._git
        # Git holds this lock from before it writes the file until the index matches.
        if (self._layout.private / "index.lock").exists():
            return None
        blob = (
            await git.run("hash-object", f"--path={CONFIG_NAME}", "--stdin", stdin=content)
        ).text
        staged, committed = [await git.resolve(f"{at}:{CONFIG_NAME}") for at in ("", "HEAD")]
        if blob not in (staged, committed):
            return True
        if blob != committed:
            return None  # It may be another commit's version. Committing it will decide.
        if (await self._branch(), committed) == (self._seen.branch, self._seen.committed_blob):
            return True  # The operator took back an edit that they had not committed.
        return await self._was_just_committed(blob)

    async def _branch(self) -> str:
        return (await self._git.run("rev-parse", "--symbolic-full-name", "HEAD", check=False)).text

    async def _was_just_committed(self, blob: str) -> bool:
        """Say whether the operator's own latest commits changed the file to this blob."""
        log = await self._git.run(
            *("log", "-g", f"-{_REFLOG_ENTRIES}", "--no-show-signature", "--format=%H %gs", "HEAD"),
            check=False,
        )
        moves = [line.partition(" ")[::2] for line in log.text.splitlines()]
        before = next(dropwhile(lambda move: move[1].startswith(_OWN_COMMITS), moves), None)
        if not moves or (before and await self._git.resolve(f"{before[0]}:{CONFIG_NAME}") == blob):
            return False
        # A squash or a cherry-pick of an agent's change also ends in an ordinary commit.
        agents_commit = await self._git.text(
            *("log", "-1", "--no-show-signature", "--format=%H", f"--find-object={blob}"),
            *(f"--glob={REFS}/submitted", "--branches=task-*", "--not", "HEAD", "--", CONFIG_NAME),
        )
        return (
            not agents_commit or await self._git.resolve(f"{agents_commit}:{CONFIG_NAME}") != blob
        )

    async def follow_target(self, git: Git, target: str, tip: str) -> None:
        """Apply a change to the file on the target. Edits that are not on the target stay."""
        blob = await git.resolve(f"{tip}:{CONFIG_NAME}")
        async with self._lock:
            seen = self._seen
            if blob and seen.target == target and blob != seen.target_blob:
                old, new = await git.read([seen.target_blob, blob])
                if old and new:
                    new = await trees.merge_texts(git, old, self._content, new, "--ours")
                try:
                    config = parse(self._layout.config, Config, new or b"")
                    self._put_in_force(new or b"", config, f"{CONFIG_NAME} changed on {target}.")
                except Error as error:
                    self._file_error = error
            self._note(target=target, target_blob=blob)

    def _put_in_force(self, content: bytes, config: Config, reason: str) -> None:
        self._content = content
        if self._saves:
            with suppress(OSError):  # A full disk must not keep the operator from changing them.
                replace_file(self._layout.config_copy, content, durable=True)
        if config != self.config:
            self.config = config
            self.on_change(reason)

    def _note(self, **facts: str | bytes | None) -> None:
        self._seen = replace(self._seen, **facts)
        if self._saves:
            with suppress(OSError):
                replace_file(self._seen_file, msgspec.json.encode(self._seen))


def load(layout: Layout) -> Config:
    """Return the settings that a daemon has in force, or would have if it started now."""
    with suppress(OSError):
        if layout.config.read_bytes() == layout.config_copy.read_bytes():
            return parse(layout.config, Config)
    settings = Settings(layout, saves=False)
    if layout.config_copy.exists():
        anyio.run(settings.open)
    return settings.config
