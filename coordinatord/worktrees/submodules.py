"""Decides which submodules a checkout gets, and keeps a mirror of each one's repository.

A mirror holds only commits that the submodule's remote is known to have. A pointer to a commit
that an agent never pushed therefore fails here, as it would in a fresh clone.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

import anyio

from agents_shim.protocol import Error
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.commands import GITLINK, Git
from coordinatord.system.files import replace_file, write_files
from coordinatord.worktrees.setup import CHECKOUT, SetUpFailed, digest

MAX_DEPTH = 8
_BRANCHES = "+refs/heads/*:refs/heads/*"
# Git applies its stricter rules on protocols to an address that comes from a repository's files.
_UNTRUSTED_ADDRESS = {"GIT_PROTOCOL_FROM_USER": "0"}


@dataclass(frozen=True)
class Submodule:
    name: str
    path: str
    """From the top of the outermost checkout."""
    parent: str
    """The path of the submodule that holds it, or an empty text."""
    commit: str
    url: str
    mirror: Path


@dataclass(frozen=True)
class _Declared:
    """One entry of .gitmodules, with the commit that the tree points to."""

    name: str
    url: str
    commit: str
    is_switched_off: bool


class Submodules:
    """Owns the mirrors, and the list of the submodules that the operator chose to do without."""

    def __init__(self, room: CleanRoom, operator_checkout: Path) -> None:
        self._room, self._operator_checkout = room, operator_checkout
        self._declined_file = room.path / "declined-submodules.json"
        self._lock = anyio.Lock()

    async def note_declined(self) -> None:
        """On the first start, record the submodules that the operator has not initialised.

        Checkouts leave those out. A submodule that lands later is not on the list, so it is
        included.
        """
        if not self._declined_file.exists():
            listing = ""
            if (self._operator_checkout / ".gitmodules").exists():
                git = Git(self._operator_checkout)
                listing = (await git.run("submodule", "status", "--recursive", check=False)).text
            declined = re.findall(r"(?m)^-\w+ (.+)$", listing)
            replace_file(self._declined_file, json.dumps(declined).encode())

    async def of(self, commit: str, remote: str) -> list[Submodule]:
        """List the submodules to check out with a commit, outer ones first, and fetch them."""
        url = self._room.settings.value(f"remote.{remote}.url") or self._room.address(remote)
        outermost = Submodule(
            "", "", "", commit, url or str(self._operator_checkout), self._room.path
        )
        return await self._inside(outermost, self._room.tip.commit, MAX_DEPTH)

    async def _inside(self, outer: Submodule, on_target: str | None, depth: int) -> list[Submodule]:
        git = self._room.git_for(outer.mirror)
        if not (declared := await _read_declared(git, outer.commit)) or not depth:
            return []
        before = declared
        if on_target != outer.commit:
            before = await _read_declared(git, on_target) if on_target else {}
        found = []
        for own_path, entry in declared.items():
            path, old = posixpath.join(outer.path, own_path), before.get(own_path)
            is_wanted = self._is_wanted(path, entry)
            if not is_wanted and old and (old.commit, old.url) == (entry.commit, entry.url):
                continue
            # The operator may use another address for it, unless this commit changes the address.
            own_url = await self._operators_url(path) if old and old.url == entry.url else ""
            url = own_url or _resolve_url(entry.url, outer.url)
            mirror = self._room.path / "mirrors" / digest(url)[:16]
            submodule = Submodule(entry.name, path, outer.path, entry.commit, url, mirror)
            async with self._lock:
                is_known = bool(old and old.url == entry.url)
                await self._fill_mirror(submodule, is_known, from_operator=bool(own_url))
            if is_wanted:
                inner = await self._inside(submodule, old.commit if old else None, depth - 1)
                found += [submodule, *inner]
        return found

    def _is_wanted(self, path: str, entry: _Declared) -> bool:
        if (self._operator_checkout / path / ".git").exists():
            return True
        update = self._room.settings.value(f"submodule.{entry.name}.update")
        is_switched_off = update == "none" if update else entry.is_switched_off
        return not is_switched_off and path not in json.loads(self._declined_file.read_bytes())

    async def _operators_url(self, path: str) -> str:
        if not (self._operator_checkout / path / ".git").exists():
            return ""
        return await Git(self._operator_checkout / path).config("--local", "remote.origin.url")

    async def _fill_mirror(self, submodule: Submodule, is_known: bool, from_operator: bool) -> None:
        """Fetch the submodule's commit into its mirror.

        `is_known` means that the target already uses this URL. If it is unreachable, that is then
        an outage and not the submission's fault.
        """
        git, commit = self._room.git_for(submodule.mirror), submodule.commit
        (submodule.mirror / "refs").mkdir(parents=True, exist_ok=True)
        (submodule.mirror / "objects").mkdir(exist_ok=True)
        replace_file(submodule.mirror / "config", self._room.submodule_config(submodule.url))
        write_files(submodule.mirror, {"HEAD": b"ref: refs/heads/none\n"})
        fetch = ("fetch", "--quiet", "--no-auto-gc", "--no-recurse-submodules", "--update-shallow")
        if await git.resolve(f"{commit}^{{tree}}"):
            return
        if from_operator:
            await git.run(
                *(*fetch, self._operator_checkout / submodule.path),
                *("+refs/remotes/origin/*:refs/heads/*", "^refs/remotes/origin/HEAD"),
                env={"GIT_ALLOW_PROTOCOL": "file"},
                check=False,
            )
            if await git.resolve(f"{commit}^{{tree}}"):
                return
        env = {} if from_operator else _UNTRUSTED_ADDRESS
        fetched = await git.run(*fetch, "origin", _BRANCHES, env=env, check=False)
        if not fetched.ok and is_known:
            raise _unreachable(fetched.stderr)
        if not fetched.ok:
            raise SetUpFailed(CHECKOUT, "could not fetch a submodule", fetched.stderr)
        # A commit that is on no branch, such as a pull request's, can still be asked for by id.
        fetched = await git.run(*fetch, "origin", commit, env=env, check=False)
        if not fetched.ok:
            raise SetUpFailed(CHECKOUT, "could not fetch a submodule", fetched.stderr)


def _unreachable(output: str) -> Error:
    return Error(
        "remote_unreachable",
        f"A submodule's remote cannot be reached.\n{output}",
        "Check the network and the credentials; the queue resumes by itself.",
    )


async def _read_declared(git: Git, commit: str) -> dict[str, _Declared]:
    listing = await git.run("config", "-z", "--list", f"--blob={commit}:.gitmodules", check=False)
    sections: dict[str, dict[str, str]] = {}
    for line in listing.fields:
        key, _, value = line.partition("\n")
        if found := re.fullmatch(r"submodule\.(.+)\.(\w+)", key):
            sections.setdefault(found[1], {})[found[2]] = value
    by_path = {keys["path"]: name for name, keys in sections.items() if {"path", "url"} <= {*keys}}
    inside = [
        path for path in by_path if path and not os.path.normpath(path).startswith(("..", "/"))
    ]
    entries = await git.files(commit, *inside) if inside else {}
    return {
        path: _Declared(
            name, sections[name]["url"], entry.blob, sections[name].get("update") == "none"
        )
        for path, entry in entries.items()
        if entry.mode == GITLINK and (name := by_path.get(path))
    }


def _resolve_url(url: str, outer_url: str) -> str:
    """Resolve an address such as ../library.git against the outer repository's, as git does."""
    if not url.startswith(("./", "../")):
        return url
    base = outer_url.rstrip("/")
    while step := re.match(r"\.\.?/", url):
        url = url[step.end() :]
        if step[0] == "../":
            base = re.sub(r"/[^/:]*\Z|(?<=:)[^/:]*\Z", "", base)
    return f"{base}{url}" if base.endswith(":") else f"{base}/{url}"
