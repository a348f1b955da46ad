"""Reads and moves the target branch, on a remote or in this repository."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from agents_shim.protocol import Error
from agents_shim.text import tail
from coordinatord import config
from coordinatord.git.clean_room import QUIET_FETCH, parse_refs
from coordinatord.git.commands import TIMEOUT_SECONDS, Git, Result
from coordinatord.landing import messages
from coordinatord.landing.forge.remote import ASK_SECONDS, Remote, push_output, ref_status
from coordinatord.store.outcomes import Refusal
from coordinatord.store.records import Landing, Push
from coordinatord.system.waiting import unstoppable
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome

_GIT_ADVICE = ("hint:", "Please ", "and the repository exists", "Aborting")
_PROTECTED = re.compile(r"(?i)protected|GH006|GH013|pull request|merge request|\b403\b")
# Servers refuse a name with one level, so an atomic push that includes it changes nothing.
_IMPOSSIBLE_REF = "refs/coordinatord-probe"


class UnexplainedRefusal(Error):
    """A push was refused, and it is not known whether the submission or the remote is at fault.

    `refusal` is what the agent gets if its submission is blamed later. `may_blame` is False if the
    submission must never be blamed for this failure, as when Git LFS cannot upload.
    """

    def __init__(self, cause: Error, refusal: Refusal, may_blame: bool = True) -> None:
        super().__init__(cause.code, cause.message, cause.next)
        self.refusal, self.may_blame = refusal, may_blame


class Arrival(NamedTuple):
    """A push that was found on the target."""

    landings: list[Landing]
    commit: str
    """The commit on the target that brought these landings in."""


def one_line(output: str) -> str:
    """Shorten git's error output to one line, without its general advice."""
    lines = (line.strip() for line in output.split("\n") if not line.startswith(_GIT_ADVICE))
    return " ".join(filter(None, lines))[-400:]


async def fast_forward(git: Git, ref: str, commit: str) -> Result:
    """Move a local branch forward, with its files if it is checked out, losing nothing."""
    about = await git.text("for-each-ref", "--format=%(HEAD)%(worktreepath)", ref)
    is_checked_out_here, folder = about.startswith("*"), about[1:]
    if folder:
        # Git names the wrong folder for a checkout whose git folder is elsewhere.
        checkout_git = git if is_checked_out_here else Git(Path(folder))
        merge = checkout_git.run(
            *("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore"),
            *("--no-squash", "--commit", "--no-verify-signatures", commit),
            check=False,
            mute=True,
        )
        return await unstoppable(merge)
    # Unlike update-ref, this also leaves alone a branch that is being rebased or bisected.
    return await git.run("fetch", "--no-write-fetch-head", ".", f"{commit}:{ref}", check=False)


class Route(ABC):
    """Owns the git commands that read and move the target, for one kind of target."""

    def __init__(self, home: WorktreeHome, log: WorkLog, settings: config.Target) -> None:
        self._room, self._git, self._operator_git = home.room, home.room.git, home.operator_git
        self._log, self.settings = log, settings
        self.bypassed_rules = ""
        """What the remote said, if it let the last push through despite the branch's rules."""

    @abstractmethod
    async def fetch_tip(self, known: str) -> str:
        """Fetch the target into the clean room, and return its tip.

        `known` is the last tip that was fetched, or an empty string.
        """

    @abstractmethod
    async def move(self, push: Push) -> None:
        """Move the target from `push.base` to `push.commit`.

        Raise a Refusal if this push is at fault, and an Error if any other push would fail too.
        """

    async def arrival(self, push: Push, tip: str) -> Arrival | None:
        """Say whether a push is on the target, now that the target has moved from its base."""
        is_on_target = push.commit == tip or await self._git.contains(tip, push.commit)
        return Arrival(push.landings, push.commit) if is_on_target else None

    async def unexpected_arrivals(self, tip: str) -> list[Arrival]:
        """Return work of ours that is on the target, though no stored push was bringing it."""
        return []

    async def _require_tip(self, tip: str) -> None:
        if await self.fetch_tip(tip) != tip:
            raise Error("target_moved", f"{self.settings} moved.", "coordinatord status")


class LocalTarget(Route):
    """A target with no remote: a branch of the operator's repository."""

    async def fetch_tip(self, known: str) -> str:
        listing = await self._operator_git.text(
            "for-each-ref", "--format=%(objectname) %(refname)", self.settings.ref, "refs/tags"
        )
        tags = parse_refs(listing)
        if tip := tags.pop(self.settings.ref, None):
            new_tags = set(tags.values()) - set(self._room.tags.values())
            await self._room.take_in([tip, *new_tags], known or None)
            self._room.set_tags(tags)
            return tip
        raise Error(
            "no_target",
            f"The branch {self.settings} does not exist or has no commits.",
            "Commit to it, or correct [target] in coordinator.toml.",
        )

    async def move(self, push: Push) -> None:
        await self._require_tip(push.base)
        await self._room.hand_out(push.commit)
        moved = await fast_forward(self._operator_git, self.settings.ref, push.commit)
        if not moved.ok:
            raise Error(
                "checkout_in_the_way",
                f"{self.settings} cannot move without harm to its checkout: "
                + one_line(moved.stderr),
                "Commit or move those files, or check out another branch.",
            )


class RemoteTarget(Route):
    """A target on a remote, to which the daemon pushes directly."""

    def __init__(
        self, home: WorktreeHome, log: WorkLog, settings: config.Target, remote: Remote
    ) -> None:
        super().__init__(home, log, settings)
        self._remote = remote

    async def fetch_tip(self, known: str) -> str:
        ref, room = self.settings.ref, self._room
        listing = await self._read_remote(
            "ls-remote",
            "--heads",
            "--tags",
            self._remote.address,
            ref,
            "refs/tags/*",
            timeout=ASK_SECONDS,
        )
        refs = parse_refs(listing)
        if not (tip := refs.get(ref)):
            raise Error(
                "no_target",
                f"The branch {self.settings} does not exist.",
                "Push it first, or correct [target] in coordinator.toml.",
            )
        tags = {name: id for name, id in refs.items() if name.startswith("refs/tags/")}
        wanted = [name for name, id in tags.items() if room.tags.get(name) != id]
        if tip != known:
            wanted.append(ref)
        if room.lacks_history:
            await self._read_remote(*QUIET_FETCH, "--unshallow", self._remote.address, ref)
            room.note_history_complete()
        if wanted:
            await self._read_remote(
                *QUIET_FETCH, "--stdin", self._remote.address, stdin="\n".join(wanted)
            )
        room.set_tags(tags)
        if wanted and not await room.has(tip):
            raise Error(
                "target_moved", f"{self.settings} was rewritten just now.", "Wait a moment."
            )
        return tip

    async def _read_remote(
        self, *words: str, stdin: str = "", timeout: float = TIMEOUT_SECONDS
    ) -> str:
        done = await self._git.run(*words, stdin=os.fsencode(stdin), timeout=timeout, check=False)
        if done.ok:
            return done.text
        raise Error(
            "remote_unreachable",
            f"{self.settings} cannot be reached: {one_line(done.stderr)}",
            "Check the network, the remote's URL and the credentials; the queue resumes by itself.",
        )

    async def move(self, push: Push) -> None:
        pushed = await self._deliver(push, self.settings.ref, lease=push.base)
        is_bypass = "Bypassed rule violations" in pushed.stderr
        self.bypassed_rules = tail(pushed.stderr) if is_bypass else ""

    async def _deliver(self, push: Push, ref: str, lease: str | None) -> Result:
        """Push to `ref` if it is still at `lease`. If that is refused, find out who is at fault."""
        pushed = await self._remote.push(push.commit, ref, lease)
        if pushed.ok:
            return pushed
        # In porcelain output, a row that starts with a space is a successful fast-forward.
        if "\n \t" in pushed.text:
            text = f"One of the URLs of {self.settings} did not take a push that another took."
            self._log.record("warning", text, output=push_output(pushed, ref))
        # Exit status 1 means that the push was refused. After any other failure, it is not known
        # whether the push arrived.
        if pushed.status != 1 or "[remote failure]" in pushed.text:
            raise self._blocked("push_failed", "failed", pushed, ref)
        await self._require_tip(push.base)
        refusal = messages.push_refused(self.settings, push_output(pushed, ref))
        # If git printed no row for the ref, the pre-push hook failed. That may be LFS's hook.
        if not ref_status(pushed, ref) and (trouble := await self._lfs_trouble(push.commit)):
            raise UnexplainedRefusal(trouble, refusal, may_blame=False)
        if not await self._would_take_another(push, ref, lease, pushed):
            cause = self._blocked("push_forbidden", "is refused, even for no change", pushed, ref)
            raise cause if _PROTECTED.search(pushed.stderr) else UnexplainedRefusal(cause, refusal)
        # The remote would accept another commit. Push once more, since blame needs the same three
        # facts as for a gate: refused, accepted without the submission, and refused again.
        pushed = await self._remote.push(push.commit, ref, lease)
        if pushed.status == 1 and "stale info" not in pushed.text:
            raise messages.push_refused(self.settings, push_output(pushed, ref))
        if not pushed.ok:
            raise self._blocked("push_failed", "failed", pushed, ref)
        return pushed

    async def _lfs_trouble(self, commit: str) -> Error | None:
        """Ask Git LFS directly, since its hook fails alike for an outage and for a lost object."""
        if not await self._git.lfs_filter():
            return None
        upload = await self._git.run("lfs", "push", self._remote.address, commit, check=False)
        text = f"Git LFS cannot upload: {one_line(upload.stderr)}"
        return None if upload.ok else Error("lfs_failed", text, "Check the LFS store.")

    async def _would_take_another(
        self, push: Push, ref: str, lease: str | None, refusal: Result
    ) -> bool:
        """Say whether the remote would accept a push that lacks the refused changes.

        This pushes up to two empty commits. Each push is atomic and includes an invalid ref, so the
        hooks run but nothing moves. If one is refused with the same output as the real push, the
        changes were not the cause.

        The first commit copies the author and message of the tip, which the remote once accepted.
        The second copies those of the refused commit: a hook that refuses everything may quote
        them, and its output would otherwise differ for that reason alone.
        """
        for model in (push.base, push.commit):
            empty = await self._remote.commit_like(model, push.base, [push.base])
            probe = await self._remote.push(empty, ref, lease, f"{empty}:{_IMPOSSIBLE_REF}")
            if "atomic" in ref_status(probe, ref):
                break  # The hooks passed it, and only the impossible ref was refused.
            if probe.status != 1 or _comparable_lines(refusal) <= _comparable_lines(probe):
                return False
        return True

    def _blocked(self, code: str, how: str, pushed: Result, ref: str) -> Error:
        said = one_line(push_output(pushed, ref))
        advice = "Check the remote, its hooks and the credentials; the queue resumes by itself."
        if ref == self.settings.ref and _PROTECTED.search(said):
            advice = 'If the branch is protected, set route = "pull-request" under [target].'
        return Error(code, f"Pushing to {self.settings} {how}: {said}", advice)


def _comparable_lines(pushed: Result) -> set[str]:
    """Return a push's output lines, without the ids and times that differ on every push."""
    lines = push_output(pushed, "").split("\n")
    return {re.sub(r"[0-9a-f]*\d[0-9a-f]*", "#", line).strip() for line in lines}
