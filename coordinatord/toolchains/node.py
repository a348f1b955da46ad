"""npm, and the package managers that read the same package.json."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import ClassVar

from coordinatord.system.patterns import matcher
from coordinatord.system.processes import Finished
from coordinatord.toolchains.base import (
    EVERY_FILE,
    GENERATOR_NAME,
    CommandPart,
    Installation,
    Invocation,
    LockVersions,
    NextLevel,
    Project,
    RunProgram,
    Toolchain,
    Words,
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
_FOLDER_OPTIONS = ("--prefix", "-C", "--dir", "--cwd", "--workspace", "-w")
_FILTER_OPTIONS = ("--filter", "-F")
_ALL_PACKAGES = {"--workspaces", "-ws", "--ws", "-r", "--recursive", "recursive", "workspaces"}
_ACROSS_PACKAGES = ("turbo", "lerna")
_INSTALL_SCRIPTS = (
    *("preinstall", "install", "postinstall", "prepublish"),
    *("preprepare", "prepare", "postprepare", "dependencies", "pnpm:devPreinstall"),
)
# Install scripts that read no file of the project but those above.
_HARMLESS_SCRIPT = re.compile(
    r"(npx |pnpm (exec )?|yarn )?"
    r"(husky( install)?|lefthook install|simple-git-hooks|patch-package|only-allow \w+)"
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


def _follow_verb(invocation: Invocation, folder: str, operands: Words) -> Iterator[NextLevel]:
    verb, *rest = operands
    if verb in ("exec", "dlx"):
        yield NextLevel(folder, shlex.join(rest))
    elif verb in _ACROSS_PACKAGES:
        yield NextLevel(folder, shlex.join(operands))
    elif verb not in ("install", "i", "ci"):
        names = rest[:1] if verb in ("run", "run-script") else ["test" if verb == "t" else verb]
        yield from _package_scripts(invocation, folder, names)


def _selects_packages(invocation: Invocation) -> bool:
    """Say whether a command runs in a workspace's packages. A filter may select any of them."""
    words = {word.partition("=")[0] for word in invocation.words}
    by_name = ("--workspace", "-w") if invocation.program == "npm" else ("workspace",)
    return not words.isdisjoint((*_ALL_PACKAGES, *_FILTER_OPTIONS, *by_name))


def _workspace_folders(invocation: Invocation) -> list[str]:
    import yaml

    def read(name: str) -> str:
        return invocation.read(posixpath.join(invocation.folder, name)) or "{}"

    try:
        listed = yaml.safe_load(read("pnpm-workspace.yaml"))
        if not (isinstance(listed, dict) and "packages" in listed):
            listed = json.loads(read("package.json"))["workspaces"]
        patterns = listed["packages"] if isinstance(listed, dict) else listed
        is_member = matcher(tuple(f"{each.rstrip('/')}/package.json" for each in patterns))
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError):
        return []
    start = posixpath.join(invocation.folder, "")
    return [
        posixpath.dirname(path)
        for path in (invocation.read(EVERY_FILE) or "").split("\0")
        if path.startswith(start) and path.endswith("/package.json")
        if is_member(path.removeprefix(start))
    ]


class Npm(Toolchain):
    language = "JavaScript"
    programs = r"node|npm|npx|pnpm|yarn|bunx?|tsx|tsc|eslint|prettier|jest|vitest|mocha"
    runtimes = ("node",)
    search_paths = ("NODE_PATH",)
    install_markers = (
        r"((?:.*/)?node_modules)/\.(?:package-lock\.json|modules\.yaml|yarn-integrity)",
    )
    stashing_hook_tools: ClassVar[Mapping[str, str]] = {"lint-staged": "*package.json"}
    lock_files: ClassVar[tuple[str, ...]] = ("package-lock.json", "npm-shrinkwrap.json")
    program: ClassVar[str] = "npm"
    marker: ClassVar[str] = "package.json"
    test: ClassVar[str] = "npm test"

    def is_used_by(self, project: Project) -> bool:
        return bool(project.named(self.marker))

    def install(self, project: Project) -> str:
        is_locked = any(name in project.files for name in self.lock_files)
        return "npm ci" if is_locked else "npm install --no-package-lock"

    def test_command(self, project: Project) -> str | None:
        script = _scripts(project, "package.json").get("test")
        has_tests = script and "no test specified" not in script
        return self.test if has_tests and self.marker in project.files else None

    def generate_commands(self, project: Project) -> list[str]:
        names = _scripts(project, "package.json") if self.marker in project.files else {}
        return [shlex.join([self.program, "run", n]) for n in names if GENERATOR_NAME.search(n)]

    def installations(self, project: Project, in_ci: Sequence[Words]) -> list[Installation]:
        if self.marker not in project.files:
            return []
        flags = {word for words in in_ci if words[0] == self.program for word in words}
        needed = sorted(flags & {"--legacy-peer-deps", "--ignore-engines"})
        return [Installation(" ".join([self.install(project), *needed]))]

    def install_hooks(self, project: Project) -> list[str]:
        return [
            script
            for name in project.named("package.json")
            for event, script in _scripts(project, name).items()
            if event in _INSTALL_SCRIPTS
        ]

    def without_install_hooks(self, installation: Installation, project: Project) -> Installation:
        is_new_yarn = "--immutable" in self.install(project)
        option = "--mode=skip-build" if is_new_yarn else "--ignore-scripts"
        return Installation(f"{installation.command} {option}")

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
        program = invocation.program
        # For pnpm, -w is a flag that means the workspace's root.
        valued = [each for each in _FOLDER_OPTIONS if (program, each) != ("pnpm", "-w")]
        operands = invocation.operands(*valued, *_FILTER_OPTIONS)
        if not operands:
            return
        if program in ("node", "tsx", "ts-node") and "--test" not in invocation.words:
            yield NextLevel(invocation.folder, file=operands[0])
        elif program in ("npx", "cross-env"):
            yield NextLevel(invocation.folder, shlex.join(operands))
        elif program in ("run-s", "run-p", "npm-run-all"):
            yield from _package_scripts(invocation, invocation.folder, operands)
        elif program == "concurrently":
            for command in operands:
                script = re.sub(r"\A(npm|pnpm|yarn|bun):", r"\1 run ", command)
                yield NextLevel(invocation.folder, script)
        elif program in _ACROSS_PACKAGES:
            for folder in _workspace_folders(invocation):
                yield from _package_scripts(invocation, folder, operands)
        elif program == self.program:
            folders = [posixpath.join(invocation.folder, invocation.option(*valued) or "")]
            if _selects_packages(invocation):
                folders += _workspace_folders(invocation)
            if operands[0] == "workspace":
                operands = operands[2:]
            operands = [each for each in operands if each not in (*_ALL_PACKAGES, "foreach")]
            for folder in folders if operands else ():
                yield from _follow_verb(invocation, folder, operands)

    def _copies_local_packages(self, step: Sequence[str], project: Project) -> bool:
        """A package that is copied, not linked, would keep its old code."""
        settings = project.named("package.json", ".npmrc", "pnpm-workspace.yaml")
        texts = [*step, *map(project.text, settings)]
        copying = r'(?i)"file:(?![^"]*\.tgz")|"injected"|inject-?workspace|install-links'
        return any(re.search(copying, text) for text in texts)

    def _runs_own_scripts(self, project: Project) -> bool:
        # A binding.gyp makes the install compile the project.
        return bool(project.named("binding.gyp")) or not all(
            map(_HARMLESS_SCRIPT.fullmatch, self.install_hooks(project))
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
        is_classic = "__metadata:" not in project.text("yarn.lock")
        return f"yarn install {'--frozen-lockfile' if is_classic else '--immutable'}"


class Bun(Npm):
    program, marker, test = "bun", "bun.lock", "bun run test"
    lock_files = ()

    def install(self, project: Project) -> str:
        return "bun install --frozen-lockfile"
