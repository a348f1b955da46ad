"""Runs every git command: with no prompts, with a timeout, and never through a shell."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agents_shim.protocol import USAGE, Error, os_error
from agents_shim.text import tail
from coordinatord.system import children
from coordinatord.system.children import Environment, Lifetime, Reader
from coordinatord.system.files import is_finder_file

OLDEST_VERSION = (2, 38)
TIMEOUT_SECONDS = 600.0
TIMED_OUT = -1
_MAX_PATH_ARGUMENTS = 200
ABSENT, SYMLINK, GITLINK = "000000", "120000", "160000"
# For commits that only steer a merge or hold a snapshot, and need no one's identity.
NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "coordinatord"), ("EMAIL", "coordinatord@localhost"))
}
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "GIT_EDITOR": ":"}
_INHERITED = (
    "GIT_ALLOW_PROTOCOL",
    "GIT_ASKPASS",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
)


def _locale() -> dict[str, str]:
    """We read some of git's messages, so they must be English. Hooks keep the character set."""
    english = {"LC_ALL": "", "LC_MESSAGES": "C", "LANGUAGE": "C"}
    return english | {"LC_CTYPE": chosen} if (chosen := os.environ.get("LC_ALL")) else english


def _no_git() -> Error:
    return Error("no_git", "git is not on PATH.", "Install git 2.38 or later.", USAGE)


def installed_version() -> tuple[int, ...]:
    try:
        import git as gitpython
    except ImportError:  # GitPython looks for git as it is imported.
        raise _no_git() from None
    return gitpython.Git().version_info[:2]


def forget_callers_repository() -> None:
    """Drop variables such as GIT_DIR, which would aim every call and gate somewhere else."""
    for name in list(os.environ):
        if name.startswith("GIT_") and not name.startswith(_INHERITED):
            del os.environ[name]


class GitError(Error):
    def __init__(self, command: str, output: str) -> None:
        self.output = output
        cause = " ".join(output.split())
        advice = "Repair what git reports, then try again."
        super().__init__("git_failed", f"git {command} failed: {cause}", advice)


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).removesuffix("\n")

    @property
    def fields(self) -> list[str]:
        """The output of a command run with -z."""
        return os.fsdecode(self.stdout).split("\0")[:-1]


class TreeEntry(NamedTuple):
    mode: str
    blob: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class Change(NamedTuple):
    old: TreeEntry | None
    new: TreeEntry | None


class ObjectFacts(NamedTuple):
    id: str
    size: int


class Status(NamedTuple):
    head: str | None
    """None before the first commit."""
    rows: list[tuple[str, list[str]]]
    """Each path that differs from HEAD, with its porcelain v2 fields. A path may come twice."""


class Git:
    """Runs git in one folder."""

    def __init__(
        self, folder: Path, env: Environment | None = None, lifetime: Lifetime = Lifetime.FREE
    ) -> None:
        self.folder, self._lifetime = folder, lifetime
        # With a ceiling, a worktree that lost its .git file cannot fall through to an outer one.
        self._env = {"GIT_CEILING_DIRECTORIES": str(folder.parent), **_NO_PROMPTS, **(env or {})}

    async def run(
        self,
        *args: str | Path,
        stdin: bytes | None = None,
        env: Environment | None = None,
        timeout: float = TIMEOUT_SECONDS,
        check: bool = True,
        mute: bool = False,
        on_output: Reader | None = None,
    ) -> Result:
        """Run git, and raise GitError if it fails and `check` is set.

        `mute` discards stdout, so that git gets no broken pipe if the daemon dies meanwhile.
        `on_output` gets stdout as it arrives, and the result then holds none of it.
        """
        words = [*map(str, args)]
        # Replace refs are never pushed, so following one would show files that do not land.
        options = ["-C", str(self.folder), "--no-optional-locks", "--no-replace-objects"]
        out, err = list[bytes](), list[bytes]()
        try:
            status = await children.execute(
                ["git", *options, *words],
                Path("/"),
                timeout=timeout,
                lifetime=self._lifetime,
                env={**_locale(), **self._env, **(env or {})},
                stdin=stdin,
                stdout=None if mute else on_output or out.append,
                stderr=err.append,
            )
        except FileNotFoundError:
            raise _no_git() from None
        except OSError as error:
            raise os_error(error) from None
        if status is None:
            result = Result(TIMED_OUT, b"", f"no answer after {timeout:.0f} s")
        else:
            said = tail(b"".join(err).decode(errors="replace")) if err else ""
            result = Result(status, b"".join(out), said)
        if check and not result.ok:
            command = next(word for word in words if not word.startswith("-") and "=" not in word)
            raise GitError(command, result.stderr or tail(result.text))
        return result

    async def text(self, *args: str | Path) -> str:
        return (await self.run(*args)).text

    async def resolve(self, revision: str) -> str | None:
        found = await self.run(
            "rev-parse", "--quiet", "--verify", "--end-of-options", revision, check=False
        )
        return found.text if found.ok else None

    async def config(self, *query: str) -> str:
        return (await self.run("config", *query, check=False)).text

    async def signs(self) -> bool:
        """Say whether commit.gpgSign is set. `git commit-tree` ignores it, and needs `-S`."""
        return await self.config("--type=bool", "commit.gpgSign") == "true"

    async def lfs_filter(self) -> str:
        return await self.config("--get-regexp", r"^filter\.lfs\.")

    async def uses_lfs(self) -> bool:
        asked = ("grep", "--cached", "-q", "filter=lfs", "--", "*.gitattributes")
        return (await self.run(*asked, check=False)).ok

    async def byte_for_byte(self, blobs: Mapping[str, str]) -> set[str]:
        """Return the files whose bytes equal their blobs, although git may call them modified.

        That happens to a file that was committed with CRLF before an attribute marked it `text`.
        """
        paths = [p for p in blobs if "\n" not in p and p[0] != '"' and (self.folder / p).is_file()]
        if not paths:
            return set()
        asked = os.fsencode("\n".join(paths))
        ids = await self.run(
            "hash-object", "--no-filters", "--stdin-paths", stdin=asked, check=False
        )
        return {
            path for path, id in zip(paths, ids.text.split(), strict=False) if id == blobs[path]
        }

    async def contains(self, commit: str, ancestor: str) -> bool:
        answer = await self.run("merge-base", "--is-ancestor", ancestor, commit, check=False)
        if answer.status not in (0, 1):
            raise GitError("merge-base", answer.stderr)
        return answer.ok

    async def files(self, tree: str, *paths: str) -> dict[str, TreeEntry]:
        listing = await self.run("--literal-pathspecs", "ls-tree", "-r", "-z", tree, "--", *paths)
        rows = (row.split("\t", 1) for row in listing.fields)
        return {path: TreeEntry(about[:6], about.rpartition(" ")[2]) for about, path in rows}

    async def names_in(self, tree: str, folders: Collection[str]) -> set[str]:
        """Return the paths that lie directly in these folders. An empty name is the top folder."""
        command = ["--literal-pathspecs", "ls-tree", "-t", "-z", "--name-only", tree]
        if len(folders) > _MAX_PATH_ARGUMENTS:
            return set((await self.run(*command, "-r")).fields)
        return set(
            (await self.run(*command, "--", *(f"{name or '.'}/" for name in folders))).fields
        )

    async def diff(self, old: str, new: str) -> dict[str, Change]:
        raw = await self.run("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
        return dict(raw_changes(raw.fields))

    async def status(self, ignore_submodules: str = "none") -> Status:
        listing = await self.run(
            *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
            *("--untracked-files=all", f"--ignore-submodules={ignore_submodules}"),
        )
        head, rows = None, []
        for row in listing.fields:
            if row.startswith("# branch.oid ") and not row.endswith("(initial)"):
                head = row.split()[2]
            elif before_path := {"1": 8, "u": 10, "?": 1}.get(row[0]):
                *facts, path = row.split(" ", before_path)
                if not (row[0] == "?" and is_finder_file(path)):
                    rows.append((path, facts))
        return Status(head, rows)

    async def ignored(self) -> list[str]:
        """List the ignored files and folders, but not what is in those. A folder ends with `/`."""
        listing = await self.run(
            *("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules"),
            *("--ignored=matching", "--untracked-files=all"),
        )
        return [row[3:] for row in listing.fields if row.startswith("!! ")]

    async def describe(self, names: Iterable[str]) -> list[ObjectFacts | None]:
        """Look up objects by id or as TREE:PATH, without reading them. A missing one is None."""
        # cat-file reads one name a line. A name with a line break is altered, and so is not found.
        wanted = [name.replace("\n", "?") for name in names]
        if not wanted:
            return []
        question = os.fsencode("".join(f"{name}\n" for name in wanted))
        answer = await self.run("cat-file", "--batch-check", stdin=question)
        rows = (re.fullmatch(r"([0-9a-f]+) \w+ (\d+)", line) for line in answer.text.split("\n"))
        return [row and ObjectFacts(row[1], int(row[2])) for row in rows]

    async def read(self, names: Iterable[str | TreeEntry | None]) -> list[bytes | None]:
        """Return each blob, named by id, entry or TREE:PATH; None where there is none."""
        wanted = [each.blob if isinstance(each, TreeEntry) else each or "0" * 64 for each in names]
        if not wanted:
            return []
        stream = (await self.run("cat-file", "--batch", "-z", stdin=terminated(wanted))).stdout
        blobs: list[bytes | None] = []
        at = 0
        for name in wanted:
            if stream.startswith(missing := os.fsencode(f"{name} missing\n"), at):
                blobs.append(None)
                at += len(missing)
                continue
            start = stream.index(b"\n", at) + 1
            # Newer versions give no size and no content for a submodule.
            _, kind, *size = stream[at:start].split()
            at = start + (int(size[0]) + 1 if size else 0)
            blobs.append(stream[start : at - 1] if kind == b"blob" else None)
        return blobs


def terminated(lines: Iterable[str]) -> bytes:
    """Return input for a command run with -z."""
    return os.fsencode("".join(f"{line}\0" for line in lines))


def raw_changes(fields: list[str]) -> Iterable[tuple[str, Change]]:
    """Read git's raw diff format, without renames."""
    for about, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = about.lstrip("\n:").split()
        yield (
            path,
            Change(
                None if old_mode == ABSENT else TreeEntry(old_mode, old),
                None if new_mode == ABSENT else TreeEntry(new_mode, new),
            ),
        )
