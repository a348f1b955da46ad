"""Cargo."""

from __future__ import annotations

import posixpath
import tomllib
from collections.abc import Sequence

from coordinatord.toolchains.base import Isolation, Project, Site
from coordinatord.toolchains.others import KnownByOneFile

# Cargo checks these against the sources. The finished programs beside them are left out, since
# one stays there when its source is deleted, and Cargo links the others again at no cost.
_CHECKED_FOLDERS = ("deps", ".fingerprint", "incremental", "build")


class Cargo(KnownByOneFile):
    marker, test = "Cargo.toml", "cargo test"
    runtimes = ("cargo", "rustc")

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
