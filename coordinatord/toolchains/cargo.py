"""Cargo."""

from __future__ import annotations

import posixpath
import re
import tomllib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import Isolation, LockVersions, Project, RunProgram, Site
from coordinatord.toolchains.lock_files import Pins, combine_toml, relock
from coordinatord.toolchains.others import KnownByOneFile

# Cargo checks these against the sources. The finished programs beside them are left out, since
# one stays there when its source is deleted, and Cargo links the others again at no cost.
_CHECKED_FOLDERS = ("deps", ".fingerprint", "incremental", "build")


class Cargo(KnownByOneFile):
    marker, test = "Cargo.toml", "cargo test"
    runtimes = ("cargo", "rustc")
    lock_files = ("Cargo.lock",)
    disposable_files = (
        *("**/target/CACHEDIR.TAG", "**/target/.rustc_info.json", "**/target/**/.cargo-lock"),
        *(f"**/target/**/debug/{folder}/" for folder in _CHECKED_FOLDERS),
        *(f"**/target/**/release/{folder}/" for folder in _CHECKED_FOLDERS),
    )

    def test_command(self, project: Project) -> str | None:
        test = super().test_command(project)
        return f"{test} --locked" if test and "Cargo.lock" in project.files else test

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        if list(step[:2]) != ["cargo", "fetch"]:
            return None
        names = ("Cargo.toml", "Cargo.lock", "rust-toolchain", "rust-toolchain.toml")
        return project.fingerprints([*project.named(*names), *project.matching("**/.cargo/*")])

    def caches(self, project: Project) -> Sequence[str]:
        kept, own_packages = [], []
        for name in project.named("Cargo.toml"):
            target = posixpath.join(posixpath.dirname(name), "target")
            kept += [f"{target}/*/{folder}/*" for folder in _CHECKED_FOLDERS]
            try:
                own_packages.append(tomllib.loads(project.text(name))["package"]["name"])
            except (tomllib.TOMLDecodeError, KeyError, TypeError):
                continue
        # Cargo never empties the folder into which a build script writes.
        return [*kept, *(f"!**/target/*/build/{package}-*" for package in own_packages)]

    def isolation(self, site: Site) -> Isolation:
        # Cargo compares file times, so a folder shared between checkouts can hold another's build.
        return Isolation({"CARGO_TARGET_DIR": None, "CARGO_BUILD_TARGET_DIR": None})

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        lock = partial(run, ["cargo", "update", "--workspace"], path.parent)
        combine = partial(combine_toml, slot=_compatible_series)
        return await relock(path, versions, combine=combine, pins=_pins, lock=lock)


def _compatible_series(package: dict[str, Any]) -> str:
    """Cargo locks one version of a crate for each series, such as 1, 0.3 or 0.0.2."""
    if "source" not in package:
        return str(package["name"])
    series = re.match(r"(0\.)*\d+", package["version"])
    return f"{package['name']} {series and series[0]} {package['source'].partition('#')[0]}"


def _pins(text: str) -> Pins:
    packages = tomllib.loads(text).get("package", [])
    return {(each["name"], each["version"]) for each in packages if "source" in each}
