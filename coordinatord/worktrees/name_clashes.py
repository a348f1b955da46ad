"""Copes with tracked names that are one file on this disk, as README and readme are on a Mac."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def ignores_case(checkout: Path) -> bool:
    return (checkout / ".GIT").exists()


def clashing_names(names: Iterable[str], checkout: Path) -> list[list[str]]:
    """Return each group of names that share one file, in git's order."""
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[_folded(name)].append(name)
    groups = (group for group in spellings.values() if len(group) > 1)
    return [group for group in groups if _are_one_file([checkout / name for name in group])]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _are_one_file(paths: list[Path]) -> bool:
    """Look at the disk, since not every one that ignores case also ignores Unicode forms."""
    if not all(map(os.path.lexists, paths)):
        return False
    entries = [_folded(entry) for entry in os.listdir(paths[0].parent)]
    return entries.count(_folded(paths[0].name)) == 1
