"""Remembers what a folder holds, so that whatever a run adds or changes can be found later."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from coordinatord.system.files import is_finder_file
from coordinatord.system.patterns import matcher

Signatures = dict[str, int]
"""Each path, with a number that changes when it does. A folder's path ends with a slash."""


@dataclass(frozen=True)
class Caches:
    """Patterns of the files that a run may leave for the next one."""

    anywhere: tuple[str, ...] = ()
    installed: tuple[str, ...] = ()
    """These are kept only for as long as the set-up's result is."""


class Inventory:
    """Owns the two lists of what belongs in a folder: the checked-out and the installed files."""

    def __init__(self, root: Path) -> None:
        self._root = f"{root}/"
        self.checked_out: Signatures = {}
        self.installed: Signatures = {}
        self.caches = Caches()
        self.git_folders: set[str] = set()
        """These are written anew for each run, so they are never listed."""

    @property
    def files(self) -> set[str]:
        return {name for name in self.checked_out if not name.endswith("/")}

    def record_checked_out(self) -> None:
        is_cache = matcher(self.caches.anywhere)
        self.checked_out = dict(
            _walk(self._root, "", lambda name: name in self.installed or self._skip(name, is_cache))
        )

    def record_installed(self) -> None:
        is_cache = matcher(self.caches.anywhere)
        self.installed = {}
        for name, signature in _walk(self._root, "", lambda name: self._skip(name, is_cache)):
            if name not in self.checked_out:
                self.installed[name] = signature
            elif name.endswith("/"):
                # Git does not track a folder's mode, so the mode that the set-up left is kept.
                self.checked_out[name] = signature

    def _skip(self, name: str, is_cache: Callable[[str], bool]) -> bool:
        return name in self.git_folders or (bool(self.caches.anywhere) and is_cache(name))

    def is_installed(self, path: str) -> bool:
        """Say whether the set-up made this path, or a folder that it lies in."""
        folders = accumulate(f"{part}/" for part in path.split("/"))
        return any(name in self.installed or name[:-1] in self.installed for name in folders)

    def checkout_was_touched(self) -> bool:
        try:
            return any(
                _signature(os.lstat(self._root + name), name) != signature
                for name, signature in self.checked_out.items()
            )
        except OSError:
            return True

    def sweep(self) -> tuple[bool, list[Path]]:
        """Delete the files that are new or changed, apart from caches.

        Return whether the installed files are intact, and the folders that are still to be removed.
        """
        sweep = _Sweep(self._root, self)
        sweep.visit("")
        return sweep.intact == len(self.installed), sweep.unwanted_folders


class _Sweep:
    def __init__(self, root: str, inventory: Inventory) -> None:
        self._root, self._inventory = root, inventory
        caches = inventory.caches
        self._is_cache = matcher(
            caches.anywhere + (caches.installed if inventory.installed else ())
        )
        self.intact = 0
        self.unwanted_folders: list[Path] = []

    def visit(self, folder: str) -> bool:
        """Sweep one folder, and return whether anything stays in it."""
        installed, stays = self._inventory.installed, False
        for name, entry in _entries(self._root, folder):
            if name in installed:
                stays = True
                self.intact += installed[name] == _signature(
                    entry.stat(follow_symlinks=False), name
                )
                if name[-1] == "/":
                    self.visit(name)
            elif name[-1] == "/":
                stays |= self._sweep_folder(name, entry)
            elif self._is_unchanged(name, entry) or self._is_cache(name):
                stays = True
            else:
                os.unlink(entry.path)
        return stays

    def _sweep_folder(self, name: str, entry: os.DirEntry[str]) -> bool:
        inventory = self._inventory
        if name in inventory.git_folders:
            shutil.rmtree(entry.path)
            return False
        if name not in inventory.checked_out and self._is_cache(name):
            return True
        if name in inventory.checked_out and not self._is_unchanged(name, entry):
            os.chmod(entry.path, inventory.checked_out[name])  # A folder's signature is its mode.
        if (name in inventory.checked_out or inventory.caches.anywhere) and self.visit(name):
            return True
        try:
            os.rmdir(entry.path)
        except OSError:
            self.unwanted_folders.append(Path(entry.path))
        return False

    def _is_unchanged(self, name: str, entry: os.DirEntry[str]) -> bool:
        expected = self._inventory.checked_out.get(name)
        return expected == _signature(entry.stat(follow_symlinks=False), name)


def signatures(path: Path) -> Signatures:
    """Describe a file, or a folder with all that it holds."""
    found: Signatures = {}
    with suppress(OSError):
        if path.is_dir():
            found.update(_walk(f"{path}/", "", is_finder_file))
        else:
            found[path.name] = _signature(path.stat(), path.name)
    return found


def _entries(root: str, folder: str) -> list[tuple[str, os.DirEntry[str]]]:
    with os.scandir(root + folder) as entries:
        return [
            (f"{folder}{e.name}/" if e.is_dir(follow_symlinks=False) else folder + e.name, e)
            for e in entries
        ]


def _walk(root: str, folder: str, skip: Callable[[str], bool]) -> Iterator[tuple[str, int]]:
    for name, entry in _entries(root, folder):
        if not skip(name):
            yield name, _signature(entry.stat(follow_symlinks=False), name)
            if name[-1] == "/":
                yield from _walk(root, name, skip)


def _signature(stat: os.stat_result, name: str) -> int:
    if name[-1] == "/":
        return stat.st_mode
    # pnpm and uv link files to a store, and each new link elsewhere changes the ctime.
    changed = stat.st_ctime_ns if stat.st_nlink == 1 else 0
    return hash((stat.st_mode, stat.st_size, stat.st_mtime_ns, stat.st_ino, changed))
