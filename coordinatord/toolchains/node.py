"""npm, and the package managers that read the same package.json."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import ClassVar

from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import (
    CommandPart,
    Commands,
    Invocation,
    LockVersions,
    NextLevel,
    Project,
    RunProgram,
    Toolchain,
)
from coordinatord.toolchains.lock_files import relock
from coordinatord.toolchains.node_locks import combine_npm, combine_pnpm, npm_pins, pnpm_pins

_SETTINGS_FILES = (
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", ".npmrc"),
    *("pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock", ".yarnrc", ".yarnrc.yml"),
    *("bun.lock", "bun.lockb", "bunfig.toml", ".nvmrc", ".node-version", ".tool-versions"),
)
# Prisma's client is generated from the schema by a dependency's install script.
_OTHER_INPUTS = ("*.patch", "*.tgz", "*.prisma", ".pnpmfile.*", "**/.yarn/**")
_FOLDER_OPTIONS = ("--prefix", "-C", "--dir", "--cwd")
_INSTALL_SCRIPTS = (
    *("preinstall", "install", "postinstall", "prepublish"),
    *("preprepare", "prepare", "postprepare", "dependencies", "pnpm:devPreinstall"),
)
# Install scripts that read no file of the project but those above.
_HARMLESS_SCRIPT = re.compile(
    r"(npx )?(husky( install)?|lefthook install|simple-git-hooks|patch-package|only-allow \w+)"
    r"( \|\| (true|exit 0))?"
)


def _scripts(project: Project, name: str) -> dict[str, str]:
    return _scripts_in(project.text(name))


def _scripts_in(manifest: str) -> dict[str, str]:
    try:
        scripts = json.loads(manifest)["scripts"]
    except (ValueError, LookupError, TypeError):
        return {}
    return {key: str(value) for key, value in scripts.items()} if isinstance(scripts, dict) else {}


def _package_scripts(
    invocation: Invocation, folder: str, patterns: Sequence[str]
) -> Iterator[NextLevel]:
    file = posixpath.normpath(posixpath.join(folder, "package.json"))
    scripts = _scripts_in(invocation.read(file) or "")
    for name in scripts:
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            # A script that runs before or after is part of it, also if it is added later.
            stages = [scripts.get(f"{stage}{name}", "") for stage in ("pre", "", "post")]
            part = CommandPart(file, f"the script {name}")
            yield NextLevel(folder, "\n".join(stages), part=part, text=repr(stages))


class Npm(Toolchain):
    runtimes = ("node",)
    search_paths = ("NODE_PATH",)
    install_markers = (
        r"((?:.*/)?node_modules)/\.(?:package-lock\.json|modules\.yaml|yarn-integrity)",
    )
    lock_files: ClassVar[tuple[str, ...]] = ("package-lock.json", "npm-shrinkwrap.json")
    program: ClassVar[str] = "npm"
    marker: ClassVar[str] = "package.json"
    test: ClassVar[str] = "npm test"

    def is_used_by(self, project: Project) -> bool:
        return bool(project.named(self.marker))

    def install(self, project: Project) -> str:
        return "npm ci" if "package-lock.json" in project.files else "npm install --no-package-lock"

    def commands(self, project: Project) -> Commands:
        if self.marker not in project.files:
            return Commands()
        script = _scripts(project, "package.json").get("test")
        has_tests = script and "no test specified" not in script
        return Commands(self.test if has_tests else None, self.install(project))

    def inputs(self, step: Sequence[str], project: Project) -> set[str] | None:
        if list(step) == ["corepack", "enable"]:
            return set()
        operands = [word for word in step[1:] if not word.startswith("-")]
        if step[0] != self.program or operands not in ([], ["ci"], ["i"], ["install"]):
            return None
        if self._copies_local_packages(step, project):
            return None
        if "--ignore-scripts" not in step and self._runs_own_scripts(project):
            return None
        files = [*project.named(*_SETTINGS_FILES), *project.matching(*_OTHER_INPUTS)]
        return project.fingerprints(files)

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        options = ["--package-lock-only", "--ignore-scripts", "--no-audit", "--no-fund"]
        lock = partial(run, ["npm", "install", *options], path.parent)
        return await relock(path, versions, combine=combine_npm, pins=npm_pins, lock=lock)

    def follow(self, invocation: Invocation) -> Iterator[NextLevel]:
        operands = invocation.operands(*_FOLDER_OPTIONS)
        if not operands:
            return
        if invocation.program in ("node", "tsx", "ts-node") and "--test" not in invocation.words:
            yield NextLevel(invocation.folder, file=operands[0])
        elif invocation.program in ("npx", "cross-env"):
            yield NextLevel(invocation.folder, shlex.join(operands))
        elif invocation.program in ("run-s", "run-p", "npm-run-all"):
            yield from _package_scripts(invocation, invocation.folder, operands)
        elif invocation.program == self.program:
            folder = posixpath.join(invocation.folder, invocation.option(*_FOLDER_OPTIONS) or "")
            verb, *rest = operands
            if verb == "exec":
                yield NextLevel(folder, shlex.join(rest))
            elif verb not in ("install", "i", "ci"):
                names = (
                    rest[:1] if verb in ("run", "run-script") else ["test" if verb == "t" else verb]
                )
                yield from _package_scripts(invocation, folder, names)

    def _copies_local_packages(self, step: Sequence[str], project: Project) -> bool:
        """A package that is copied, not linked, would keep its old code."""
        settings = project.named("package.json", ".npmrc", "pnpm-workspace.yaml")
        texts = [*step, *map(project.text, settings)]
        copying = r'(?i)"file:(?![^"]*\.tgz")|"injected"|inject-?workspace|install-links'
        return any(re.search(copying, text) for text in texts)

    def _runs_own_scripts(self, project: Project) -> bool:
        scripts = (
            script
            for name in project.named("package.json")
            for event, script in _scripts(project, name).items()
            if event in _INSTALL_SCRIPTS
        )
        # A binding.gyp makes the install compile the project.
        return bool(project.named("binding.gyp")) or not all(
            map(_HARMLESS_SCRIPT.fullmatch, scripts)
        )


class Pnpm(Npm):
    program, marker, test = "pnpm", "pnpm-lock.yaml", "pnpm test"
    lock_files = ("pnpm-lock.yaml",)

    def install(self, project: Project) -> str:
        return "pnpm install --frozen-lockfile"

    async def merge_lock_file(
        self, path: Path, versions: LockVersions, run: RunProgram
    ) -> Finished:
        options = ["--lockfile-only", "--ignore-scripts", "--no-frozen-lockfile"]
        lock = partial(run, ["pnpm", "install", *options], path.parent)
        return await relock(path, versions, combine=combine_pnpm, pins=pnpm_pins, lock=lock)


class Yarn(Npm):
    program, marker, test = "yarn", "yarn.lock", "yarn test"
    lock_files = ()

    def install(self, project: Project) -> str:
        return "yarn install --frozen-lockfile"


class Bun(Npm):
    program, marker, test = "bun", "bun.lock", "bun run test"
    lock_files = ()

    def install(self, project: Project) -> str:
        return "bun install --frozen-lockfile"
