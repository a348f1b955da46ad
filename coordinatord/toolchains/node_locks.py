"""Reading and combining the pins in the lock files of npm and pnpm."""

from __future__ import annotations

import json
import re
from typing import Any

from coordinatord.toolchains.lock_files import Pins, merge_entries

_FOLDER = "node_modules/"
_NEEDS = ("dependencies", "devDependencies", "optionalDependencies")
Packages = dict[str, dict[str, Any]]
"""npm's entries, by the folder that each is installed in."""


def npm_pins(text: str) -> Pins:
    return {
        (folder.rpartition(_FOLDER)[2], entry["version"])
        for folder, entry in json.loads(text)["packages"].items()
        if _FOLDER in folder and "version" in entry
    }


def combine_npm(base: str, ours: str, theirs: str) -> str:
    old, our, their = (json.loads(text or '{"packages": {}}') for text in (base, ours, theirs))
    packages = merge_entries(old["packages"], our["packages"], their["packages"])
    for side in (our, their):
        _nest_displaced(packages, side["packages"], old["packages"])
    # npm keeps the indentation that it finds.
    indent = re.search(r"\n([ \t]+)", ours)
    return json.dumps(our | {"packages": packages}, indent=indent[1] if indent else 2) + "\n"


def _nest_displaced(merged: Packages, side: Packages, base: Packages) -> None:
    """Where another version took a package's folder, keep this side's under those that need it."""
    pending = [(at, at) for at in side if _FOLDER in at and side[at] == merged[at] != base.get(at)]
    while pending:
        origin, folder = pending.pop()
        for name in (name for kind in _NEEDS for name in side[origin].get(kind, ())):
            wanted, found = _find(side, origin, name), _find(merged, folder, name)
            nested = f"{folder}/{_FOLDER}{name}"
            if wanted is None or found is None or nested in merged or f"/{name}/" in folder:
                continue
            versions = (each.get("version", "") for each in (side[wanted], merged[found]))
            is_upgrade = side[wanted] == base.get(wanted) and len(set(map(_series, versions))) == 1
            if side[wanted].get("version") != merged[found].get("version") and not is_upgrade:
                merged[nested] = side[wanted]
                pending.append((wanted, nested))


def _series(version: str) -> str:
    return ".".join(version.split(".")[: 2 if version.startswith("0.") else 1])


def _find(packages: Packages, folder: str, name: str) -> str | None:
    """Look for a package as Node does: in this folder, then in each one above it."""
    while True:
        candidate = f"{folder}/{_FOLDER}{name}".lstrip("/")
        if candidate in packages:
            return candidate
        if not folder:
            return None
        folder = folder.rpartition("/")[0]


def pnpm_pins(text: str) -> Pins:
    packages = "".join(re.findall(r"(?m)^packages:\n((?: .*\n|\n)*)", text))
    return set(re.findall(r"(?m)^  '?/?(@?[^@\s]+)@(\d[^:('\s]*)", packages))


def combine_pnpm(base: str, ours: str, theirs: str) -> str:
    """Combine the project's pins, which are in the last YAML document.

    Newer versions of pnpm pin pnpm itself and its plugins in a document before that one.
    """
    old, our, their = (text.rpartition("\n---\n") for text in (base, ours, theirs))
    tools, separator, _ = their if our[0] == old[0] else our
    return tools + separator + _combine_yaml(old[2], our[2], their[2])


def _combine_yaml(base: str, ours: str, theirs: str, indent: int = 0) -> str:
    """Combine the YAML that pnpm writes, in which each key starts a line."""
    old, our, their = (_yaml_entries(text, indent) for text in (base, ours, theirs))
    merged = merge_entries(old, our, their)
    for key in our.keys() & their.keys():
        bodies = [side.get(key, "").partition("\n")[2] for side in (old, our, their)]
        # Below this depth are a dependency's specifier and version, which belong together.
        if indent < 6 and len(set(bodies)) == 3 and not bodies[1].lstrip().startswith("- "):
            merged[key] = f"{key}:\n" + _combine_yaml(bodies[0], bodies[1], bodies[2], indent + 2)
    return "".join(merged.values())


def _yaml_entries(text: str, indent: int) -> dict[str, str]:
    blocks = re.split(rf"(?m)^(?= {{{indent}}}\S)", re.sub(r"\n+", "\n", text))
    return {re.split(r":\s", block)[0]: block for block in blocks if block.strip()}
