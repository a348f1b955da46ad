"""Lets a task's set-up change git's settings and hooks without reaching anyone else's.

Install steps often run `git config` or write hooks, and all worktrees share both. While a set-up
runs, its worktree therefore points to a stand-in for the shared git folder. The stand-in has
copies of the settings and hooks, and links to everything else.
"""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from coordinatord.git.commands import Git
from coordinatord.git.hooks import Hooks
from coordinatord.git.recorded_settings import ConfigEntry, config_text
from coordinatord.system.files import replace_file

_STAND_IN = "coordinatord-common"
_COPIED = ("config", "hooks", "info")
# Git may create these later, and must then create them in the real folder.
_ALWAYS_LINKED = ("packed-refs", "shallow")


@asynccontextmanager
async def shielded(
    git: Git, private: Path, common: Path, operator_hooks: Hooks
) -> AsyncIterator[None]:
    """Point a worktree at the stand-in. Afterwards, keep new settings for this worktree alone."""
    stand_in = private / _STAND_IN
    _build(stand_in, common)
    if operator_hooks.exist and not (
        git.folder / await _hooks_folder(git)
    ).resolve().is_relative_to(git.folder):
        await _redirect_hooks(git, private, stand_in)
    config_before, hooks_before = await _entries(git, stand_in), _hook_names(stand_in)
    replace_file(private / "commondir", f"{_STAND_IN}\n".encode())
    try:
        yield
    finally:
        unshield(private)
    added = [entry for entry in await _entries(git, stand_in) if entry not in config_before]
    if operator_hooks.exist:
        added = [entry for entry in added if entry.key != "core.hookspath"]
    elif _hook_names(stand_in) != hooks_before:
        added.insert(0, ConfigEntry("core.hookspath", str(stand_in / "hooks")))
    with (private / "config.worktree").open("ab") as file:
        file.write(config_text(e for e in added if not e.key.startswith("extensions.")))


def unshield(private: Path) -> None:
    """Point a worktree to the shared git folder again. This is also needed after a crash."""
    pointer = private / "commondir"
    if pointer.exists() and pointer.read_bytes().strip() == _STAND_IN.encode():
        replace_file(pointer, b"../..\n")


def _build(stand_in: Path, common: Path) -> None:
    shutil.rmtree(stand_in, ignore_errors=True)
    stand_in.mkdir()
    for name in {*(path.name for path in common.iterdir()), *_ALWAYS_LINKED}:
        source = common / name
        if name in _COPIED and source.is_dir():
            shutil.copytree(source, stand_in / name, ignore_dangling_symlinks=True)
        elif name in _COPIED and source.is_file():
            shutil.copy(source, stand_in / name)
        elif not name.endswith(".lock") and name not in _COPIED:
            (stand_in / name).symlink_to(source)


async def _hooks_folder(git: Git) -> str:
    return await git.text("rev-parse", "--git-path", "hooks")


async def _redirect_hooks(git: Git, private: Path, stand_in: Path) -> None:
    """`core.hooksPath` may name the operator's real folder, into which the set-up would write."""
    if await git.config("core.hooksPath"):
        await git.config(
            "--file", str(private / "config.worktree"), "--unset-all", "core.hooksPath"
        )
        with (stand_in / "config").open("ab") as file:
            file.write(config_text([ConfigEntry("core.hookspath", str(stand_in / "hooks"))]))
        (stand_in / "hooks").mkdir(exist_ok=True)


async def _entries(git: Git, folder: Path) -> list[ConfigEntry]:
    listing = await git.run("config", "--file", folder / "config", "--list", "-z", check=False)
    lines = (line.partition("\n") for line in listing.fields)
    return [ConfigEntry(key, value if has_value else "true") for key, has_value, value in lines]


def _hook_names(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("hooks/*")}
