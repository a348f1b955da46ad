"""Checks that this process's environment can do all that the queue will ask of it."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from agents_shim.protocol import Error, Json
from coordinatord.config import Config
from coordinatord.daemon.protection import ask_protection
from coordinatord.daemon.rehearsal import Announce, Rehearsal, StepResult
from coordinatord.git.commands import OLDEST_VERSION, Git, installed_version
from coordinatord.landing.publish.routes import one_line
from coordinatord.models.clients import executables
from coordinatord.system import processes
from coordinatord.system.layout import Layout
from coordinatord.tasks.pool import MIN_FREE_BYTES
from coordinatord.toolchains.editable import editable_roots
from coordinatord.worktrees.home import WorktreeHome

CHECK_SECONDS = 30.0
OLDEST_GH = (2, 50)
# The first in which a hook that crashes can block the tool call, as the guard needs.
OLDEST_CLAUDE = (2, 1, 295)
Result = Literal["ok", "warning", "failed"]


class Check(NamedTuple):
    name: str
    result: Result
    text: str
    next: str | None = None
    output: str = ""

    @classmethod
    def of(cls, name: str, result: Result, error: Error) -> Check:
        headline, _, output = error.message.partition("\n")
        return cls(name, result, headline, error.next, output)


def as_answer(checks: Iterable[Check]) -> Json:
    return {"checks": [check._asdict() for check in checks]}


def _either(name: str, passed: object, good: str, bad: str, next: str) -> Check:
    return Check(name, "ok", good) if passed else Check(name, "failed", bad, next)


async def examine(layout: Layout, config: Config, committer: Git) -> list[Check]:
    """`committer` is the git that makes the queue's commits."""
    git = Git(layout.checkout)
    checks = [_version(), await _push(git, config), await _commits(committer)]
    checks += [check async for check in _forge(git, config)]
    checks += [check async for check in _commands(layout, config)]
    return [*checks, await _lfs(git), _disk(layout), _editables(layout)]


async def rehearse(home: WorktreeHome, announce: Announce) -> list[Check]:
    """Run all that a landing runs, on the target, and stop at the first failure as it does."""
    config, rehearsal = home.settings.config, Rehearsal(home, announce)
    steps: list[tuple[str, Callable[[], Awaitable[StepResult]]]] = [("set-up", rehearsal.set_up)]
    steps += [("generator", partial(rehearsal.generate, each)) for each in config.generated]
    steps += [(f"gate {gate.name}", partial(rehearsal.gate, gate)) for gate in config.gates]
    checks = []
    try:
        for name, step in steps:
            done = await step()
            text = f"{name} {done.text}"
            if not done.passed:
                checks.append(Check("rehearsal", "failed", text, done.next, done.output))
                break
            checks.append(Check("rehearsal", "ok", text))
    except Error as error:
        checks.append(Check.of("rehearsal", "failed", error))
    finally:
        await rehearsal.close()
    if config.worktree.teardown and home.teardowns.last_failure:
        checks.append(Check.of("teardown", "warning", home.teardowns.last_failure))
    return checks


async def version_check(
    name: str, program: str, oldest: tuple[int, ...], folder: Path
) -> Check | None:
    """Return a failure if the program is installed and too old."""
    said = await processes.run([program, "--version"], folder, timeout=CHECK_SECONDS)
    found = re.search(r"\d+(\.\d+)+", said.tail) if said.ok else None
    if not found or tuple(map(int, found[0].split("."))) >= oldest:
        return None
    advice = f"Install {'.'.join(map(str, oldest))} or later."
    return Check(name, "failed", f"version {found[0]} is too old", advice)


async def _forge(git: Git, config: Config) -> AsyncIterator[Check]:
    target = config.target
    protection = await ask_protection(git, target) if target.route == "push" else None
    if protection and protection.needs_pull_requests:
        text = f"{target} is protected, so a push is refused or bypasses its rules"
        yield Check("route", "warning", text, 'Put route = "pull-request" under [target].')
    has_commands = target.forge.checks if target.route == "push" else target.forge.open
    may_need_gh = config.uses_forge_checks and not has_commands
    if may_need_gh and (too_old := await version_check("gh", "gh", OLDEST_GH, git.folder)):
        yield too_old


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
    forge = config.target.forge
    commands += [("forge", forge.checks or ""), ("forge", forge.open or "")]
    if any(config.agent(name).client == "claude" for _, name in config.cast) and (
        too_old := await version_check("Claude Code", "claude", OLDEST_CLAUDE, layout.checkout)
    ):
        yield too_old
    if not config.all_gates:
        yield Check("gate", "warning", "there is none, so work lands untested", "Add a [[gate]].")
    for name, command in commands:
        words = (word for word in command.split() if not re.match(r"\w+=", word))
        # Finding one of the shell's own commands would say nothing about the program after it.
        if (program := next(words, "").strip("\"'(;")) not in ("", ".", "source", "cd", "export"):
            asked = f"command -v -- {shlex.quote(program)}"
            found = await processes.run(asked, layout.checkout, timeout=CHECK_SECONDS)
            advice = "Install it, or stop the daemon and start it from a shell that has it."
            # The set-up may install what a gate or a generator runs. A rehearsal shows that.
            if found.ok or not (config.worktree.setup and name.startswith(("gate", "generator"))):
                yield _either(name, found.ok, found.tail, f"{program} is not on PATH", advice)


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
    folder = layout.checkout / roots[0]
    return Check("Python", "ok", f"gates import their own copy of your editable install, {folder}")
