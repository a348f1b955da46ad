"""Merging a lock file: give the tool both sides' pins, let it rewrite the file, check the pins."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import LockVersions

T = TypeVar("T")
Pins = set[tuple[str, str]]
"""Names and versions."""


def merge_entries(
    base: Mapping[str, T], ours: Mapping[str, T], theirs: Mapping[str, T]
) -> dict[str, T]:
    """Take each entry from the side that changed it, and from ours if both did.

    An entry that one side removed stays, as the other may now need it. The tool drops it if not.
    """
    merged = dict(ours)
    for key, entry in theirs.items():
        if key not in ours or ours[key] == base.get(key):
            merged[key] = entry
    return merged


async def relock(
    path: Path,
    versions: LockVersions,
    *,
    combine: Callable[[str, str, str], str],
    pins: Callable[[str], Pins],
    lock: Callable[[], Awaitable[Finished]],
) -> Finished:
    """Write the combined pins to `path` and run `lock`. Fail if that moves any pinned package."""
    try:
        base, ours, theirs = (each.decode("utf-8-sig").replace("\r\n", "\n") for each in versions)
        original, known = pins(base) if base else set(), pins(ours) | pins(theirs)
        # Where the sides pin one package differently, only one pin may suit the merged manifest.
        drafts = dict.fromkeys([combine(base, ours, theirs), combine(base, theirs, ours)])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        return Finished(1, f"A version of {path.name} could not be read: {error!r}", 0.0)
    names = {name for name, _ in known}
    newline = "\r\n" if b"\r\n" in versions.ours else "\n"
    for draft in drafts:
        path.write_text(draft, "utf-8", newline=newline)
        finished = await lock()
        if finished.ok:
            merged = pins(path.read_text("utf-8"))
            wrong = {pin for pin in merged - known if pin[0] in names}
            wrong |= _lost_upgrades(original, known, merged)
            if not wrong:
                break
            listed = ", ".join(sorted(" ".join(pin) for pin in wrong))
            said = f"The merged {path.name} would differ from what the sides locked: {listed}"
            finished = replace(finished, status=1, tail=said)
        elif finished.status is None:
            break
    return finished


def _lost_upgrades(base: Pins, sides: Pins, merged: Pins) -> Pins:
    """Return the pins to which a side upgraded a package that is now locked at an older version."""

    def numbers(version: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", version)]

    newest = dict(sorted(merged, key=lambda pin: numbers(pin[1])))
    was_locked = {name for name, _ in base}
    return {
        (name, version)
        for name, version in sides - base - merged
        if name in was_locked and name in newest and numbers(version) > numbers(newest[name])
    }


def toml_pins(text: str) -> Pins:
    """Read a lock file with one [[package]] table for each pin. Local packages have no pin."""
    pins: Pins = set()
    for package in tomllib.loads(text).get("package", []):
        source = package.get("source")
        where = {*source, source.get("type")} if isinstance(source, dict) else set()
        if not where & {"editable", "virtual", "directory"}:
            pins.add((package["name"], package.get("version", "")))
    return pins


def combine_toml(
    base: str,
    ours: str,
    theirs: str,
    slot: Callable[[dict[str, Any]], str] = lambda package: package["name"],
) -> str:
    """Combine [[package]] tables. Those with the same `slot` replace each other."""

    def split(text: str) -> tuple[dict[str, str], str]:
        packages: dict[str, str] = {}
        rest = ""
        for table in re.split(r"(?m)^(?=\[(?!\[?package\.))", text):
            if table.startswith("[[package]]"):
                key = slot(tomllib.loads(table)["package"][0])
                packages[key] = packages.get(key, "") + table.rstrip() + "\n\n"
            else:
                rest += table
        return packages, rest

    (old, old_rest), (our, our_rest), (their, their_rest) = map(split, (base, ours, theirs))
    rest = their_rest if our_rest == old_rest else our_rest
    return rest + "\n" + "".join(merge_entries(old, our, their).values())
