"""Checks that this process's environment can do all that the queue will ask of it."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

from agents_shim.protocol import Json
from coordinatord.config import Config
from coordinatord.git.commands import OLDEST_VERSION, Git, installed_version
from coordinatord.landing.publish.routes import one_line
from coordinatord.models.clients import executables
from coordinatord.system import processes
from coordinatord.system.layout import Layout
from coordinatord.tasks.pool import MIN_FREE_BYTES
from coordinatord.toolchains.editable import editable_roots

CHECK_SECONDS = 30.0


class Check(NamedTuple):
    name: str
    result: Literal["ok", "warning", "failed"]
    text: str
    next: str | None = None


def _either(name: str, passed: object, good: str, bad: str, next: str) -> Check:
    return Check(name, "ok", good) if passed else Check(name, "failed", bad, next)


async def examine(layout: Layout, config: Config, *known: Check) -> Json:
    git = Git(layout.checkout)
    checks = [*known, _version(), await _push(git, config), await _commits(git)]
    checks += [check async for check in _commands(layout, config)]
    checks += [await _lfs(git), _disk(layout), _editables(layout)]
    return {"checks": [check._asdict() for check in checks]}


def _version() -> Check:
    version = installed_version()
    found = ".".join(map(str, version))
    return _either("git", version >= OLDEST_VERSION, found, f"{found} is too old", "Install 2.38+.")


async def _push(git: Git, config: Config) -> Check:
    target = config.target
    if not target.remote:
        tip, text = await git.resolve(target.ref), f"{target} does not exist"
        return _either("target", tip, f"lands on the local {target}", text, "Correct [target].")
    tried = await git.run(
        *("push", "--dry-run", "--no-verify", "--force", target.remote, f"HEAD:{target.ref}"),
        timeout=CHECK_SECONDS,
        check=False,
    )
    good = f"the credentials for {target} work; its rules show only on a real push"
    return _either("push", tried.ok, good, one_line(tried.stderr), "Check the URL and credentials.")


async def _commits(git: Git) -> Check:
    signing = await git.signs()
    made = await git.run(
        *("commit-tree", "HEAD^{tree}", "-m", "Check", *(["-S"] if signing else [])),
        timeout=CHECK_SECONDS,
        check=False,
    )
    good = "commits can be signed" if signing else "commits can be made, and are not signed"
    advice = "Repair git's identity or signing settings, with no prompt for a passphrase."
    return _either("commits", made.ok, good, one_line(made.stderr), advice)


async def _commands(layout: Layout, config: Config) -> AsyncIterator[Check]:
    commands = [(f"gate {gate.name}", gate.run) for gate in config.gates]
    commands += [("generator", generated.run) for generated in config.generated]
    commands += [("set-up", config.worktree.setup or "")]
    commands += [("notify", config.notify.run if config.notify else "")]
    commands += [(f"{role} {agent}", program) for role, agent, program in executables(config)]
    if config.target.route == "pull-request":
        commands += [("forge", config.target.forge.open if config.target.forge else "gh")]
    if not config.gates:
        yield Check("gate", "warning", "there is none, so work lands untested", "Add a [[gate]].")
    for name, command in commands:
        words = (word for word in command.split() if not re.match(r"\w+=", word))
        if program := next(words, "").strip("\"'(;"):
            asked = f"command -v -- {shlex.quote(program)}"
            found = await processes.run(asked, layout.checkout, timeout=CHECK_SECONDS)
            advice = "Install it, or stop the daemon and start it from a shell that has it."
            check = _either(name, found.ok, found.tail, f"{program} is not on PATH", advice)
            # A path inside the tree may be made by the set-up.
            made_later = not found.ok and "/" in program and config.worktree.setup
            yield Check(name, "ok", f"{program} is left to the set-up") if made_later else check


async def _lfs(git: Git) -> Check:
    if not await git.uses_lfs():
        return Check("LFS", "ok", "not used")
    version = await git.run("lfs", "version", check=False)
    hook = git.folder / await git.text("rev-parse", "--git-path", "hooks/pre-push")
    ready = version.ok and hook.exists() and await git.lfs_filter()
    missing = "it is used, but its program, filter or pre-push hook is missing"
    return _either("LFS", ready, version.text, missing, "Install git-lfs; run `git lfs install`.")


def _disk(layout: Layout) -> Check:
    nearest = next(each for each in layout.choose_worktrees().parents if each.exists())
    free = min(shutil.disk_usage(folder).free for folder in (layout.common, nearest))
    text = f"{free / 1e9:.1f} GB free"
    return _either("disk", free >= MIN_FREE_BYTES, text, f"only {text}", "coordinatord gc")


def _editables(layout: Layout) -> Check:
    if not (roots := editable_roots(layout.checkout)):
        return Check("Python", "ok", "no install on PATH points into your checkout")
    return Check(
        "Python",
        "warning",
        f"an editable install points at {layout.checkout / roots[0]}; gates and connected "
        "agents get their own tree first on PYTHONPATH, which isolated interpreters ignore",
        "Give each worktree its own environment, with setup under [worktree].",
    )
