"""Reads the operator's git hooks, and installs a copy of them in another checkout."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import msgspec

from coordinatord.git.commands import Git
from coordinatord.system.files import is_finder_file


class HookFile(msgspec.Struct, frozen=True):
    content: str = ""
    is_executable: bool = True
    link: str = ""
    """If it is a symbolic link: to where. A relative path starts at the top of a checkout."""


class Hooks(msgspec.Struct, frozen=True):
    folder: str = ""
    """Empty for a folder inside the git folder, and relative for one inside the checkout."""
    files: dict[str, HookFile] = {}
    """The hook files that git does not track. Empty if the folder is outside the repository."""

    @property
    def is_in_checkout(self) -> bool:
        return bool(self.folder) and not os.path.isabs(self.folder)

    @property
    def exist(self) -> bool:
        return bool(self.folder or self.files)

    def install(self, checkout: Path, git_folder: Path, operator_checkout: Path) -> Path:
        """Write the files into a checkout, and return the folder that git should use there."""
        folder = checkout / self.folder if self.folder else git_folder / "hooks"
        if not self.folder:
            shutil.rmtree(folder, ignore_errors=True)
        for name, file in self.files.items():
            if os.path.lexists(path := folder / name):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if file.link:
                has_own = (checkout / file.link).exists()
                path.symlink_to((checkout if has_own else operator_checkout) / file.link)
            else:
                path.write_bytes(os.fsencode(file.content))
                path.chmod(0o755 if file.is_executable else 0o644)
        return folder


async def hooks_folder(git: Git) -> Path:
    return (git.folder / await git.text("rev-parse", "--git-path", "hooks")).resolve()


async def read_hooks(git: Git, common: Path) -> tuple[Hooks, set[Path]]:
    """Return the hooks of a checkout, and the paths to watch for a change in them."""
    checkout, folder = git.folder, await hooks_folder(git)
    if folder.is_relative_to(common):
        place, paths = "", [path for path in folder.rglob("*") if path.suffix != ".sample"]
    elif folder.is_relative_to(checkout):
        place = str(folder.relative_to(checkout))
        tracked = (await git.run("--literal-pathspecs", "ls-files", "-z", "--", place)).fields
        paths = [
            path for path in folder.rglob("*") if str(path.relative_to(checkout)) not in tracked
        ]
    else:
        return Hooks(str(folder)), set()
    files = {}
    for path in sorted(path for path in paths if path.is_file() and not is_finder_file(path)):
        if path.is_symlink() and not (real := path.resolve()).is_relative_to(common):
            link = real.relative_to(checkout) if real.is_relative_to(checkout) else real
            file = HookFile(link=str(link))
        else:
            file = HookFile(os.fsdecode(path.read_bytes()), os.access(path, os.X_OK))
        files[str(path.relative_to(folder))] = file
    return Hooks(place, files), {folder, *paths}
