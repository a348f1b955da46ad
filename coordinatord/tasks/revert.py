"""Takes landed work back, through a task of its own that goes through the queue like any other.

That task's branch starts at the landing, with one commit that undoes it. The queue's merge of that
branch is then the revert. If it conflicts or fails a gate, there is a worktree to repair it in.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import anyio
from msgspec.structs import replace

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.git import trees
from coordinatord.git.clean_room import CleanRoom
from coordinatord.landing.candidates.merged import Merged
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.change import Work
from coordinatord.store.database import Store
from coordinatord.store.outcomes import Reason, Refusal, State
from coordinatord.store.records import Landing, Revert, Submission, Task
from coordinatord.tasks.finish import Finisher
from coordinatord.tasks.names import MAX_NAME_CHARACTERS, find_task
from coordinatord.tasks.registry import Origin, StartRequest, Tasks

# The operator asked for this very change, so they need not approve it, and nobody reviews it.
WAIVED = [Reason.PROTECTED_PATH, Reason.CHANGES_GATE, Reason.REVIEW_UNAVAILABLE]


@dataclass
class Reverter:
    """Owns the making of the tasks that revert a landing, and finishes them once they land."""

    room: CleanRoom
    store: Store
    tasks: Tasks
    merger: Merger
    finisher: Finisher
    _lock: anyio.Lock = field(default_factory=anyio.Lock)

    async def task_for(self, name: str, commit: str | None) -> Task:
        """Return the task that reverts all of a task's landings, or one. Make it if need be."""
        async with self._lock:
            await self.room.tip.refresh()
            landed = await self._landings_of(name, commit)
            ids = [each.id for each in landed]
            for task in self.store.tasks.live_reverts():
                is_done = self.store.submissions.last_landed_of_task(task.id)
                if task.revert and task.revert.submissions == ids and not is_done:
                    return task
            return await self._start(landed)

    async def _landings_of(self, name: str, commit: str | None) -> list[Submission]:
        """Return the landings to revert, oldest first."""
        task = find_task(self.store, name)
        name, show = task.name, f"coordinatord show {shlex.quote(task.name)}"
        under_this_name = [
            each
            for namesake in reversed(self.store.tasks.named(name))
            for each in self.store.submissions.of_task(namesake.id)
            if each.landing
        ]
        # An earlier task of the same name is other work, so only its commit selects it.
        if commit:
            landed = [each for each in under_this_name if _landing(each).commit.startswith(commit)]
        else:
            landed = [each for each in under_this_name if each.task_id == task.id]
        if not landed:
            where = f" as {commit}" if commit else ""
            advice = (
                f"See {show}. What is still in the queue is taken out by `coordinatord cancel`."
            )
            if under_this_name and not commit:
                advice += f" For an earlier task of this name: `{_command(under_this_name[-1])}`."
            raise Error("not_landed", f"Nothing of {name} has landed{where}.", advice)
        if not (landed := [each for each in landed if not each.reverted_by]):
            raise Error("already_reverted", f"{name} has already been reverted.", show)
        git, tip = self.room.git, self.room.tip.commit
        landed = [each for each in landed if await git.contains(tip, _landing(each).commit)]
        if not landed:
            text = f"What {name} landed is not on the target, which was rewound or changed since."
            raise Error("not_landed", text, show)
        return landed

    async def _start(self, landed: Sequence[Submission]) -> Task:
        original = self.store.tasks[landed[0].task_id]
        base, landings = _landing(landed[-1]).commit, [_landing(each) for each in reversed(landed)]
        tree = f"{base}^{{tree}}"
        for each in reversed(landed):
            tree = await self._without(each, tree)
        subject = f'Revert "{landings[0].subject or original.name}"'
        body = "".join(f"This reverts commit {each.commit}.\n" for each in landings)
        made = await self.room.git.run(
            *("-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", "-p", base, tree),
            stdin=os.fsencode(f"{subject}\n\n{body}"),
        )
        if (await self._merge(made.text, self.room.tip.commit)).empty:
            text = f"The target no longer holds anything of what {original.name} landed."
            raise Error("nothing_to_land", text, f"coordinatord show {shlex.quote(original.name)}")
        await self.room.hand_out(made.text)
        origin = Origin(made.text, base, revert=Revert([each.id for each in landed], made.text))
        spec = (
            f"Take back what the task {original.name} landed in "
            f"{some(each.commit[:10] for each in landings)}. Keep all other work."
        )
        request = StartRequest(self._free_name(original), spec=spec, origin=origin)
        return (await self.tasks.start(request)).task

    async def _without(self, landed: Submission, tree: str) -> str:
        """Return the tree with one landing undone, except in the counter and generated files."""
        git, landing = self.room.git, _landing(landed)
        own = landing.candidate or landing.commit
        by_hand = "Start a task, and take the change out there."
        if not landing.candidate and self._shares_its_commit(landed):
            text = f"{landing.commit[:10]} also holds the work of other tasks."
            raise Error("shared_commit", text, by_hand)
        ours = await trees.scaffold(git, tree, [own], "Later work")
        merged = await self._merge(await trees.scaffold(git, f"{own}^^{{tree}}", [own]), ours)
        if not merged.clean:
            raise Error(
                "conflict",
                f"Undoing {landing.commit[:10]} conflicts with work that landed after it, in "
                f"{some(sorted(merged.conflicts))}.",
                by_hand
                if own != landing.commit
                else "Revert the task's landings one at a time, newest first, as in "
                f"`{_command(landed)}`.",
            )
        return await trees.edit(git, merged.git_merge.tree, {**merged.settled})

    def _shares_its_commit(self, landed: Submission) -> bool:
        """A landing stored by release 0.1.0 has only the commit into which a forge squashed it."""
        return any(
            each.id != landed.id and _landing(each).commit == _landing(landed).commit
            for each in self.store.submissions.in_state(State.LANDED)
        )

    async def _merge(self, commit: str, onto: str) -> Merged:
        """Merge as the queue would for a revert that has no history."""
        nobody = Task(
            name="", worktree=0, path="", branch="", base=onto, started=0, revert=Revert([], commit)
        )
        work = Work(nobody, Submission(task_id=0, task="", commit=commit, submitted=0), [])
        try:
            return await self.merger.merge(self.room.tip.commit, work, onto)
        except Refusal as refusal:
            raise refusal.as_error() from None

    def _free_name(self, original: Task) -> str:
        stem = f"revert-{original.name}"[: MAX_NAME_CHARACTERS - 10].rstrip()
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        return next(name for name in names if not self.store.tasks.named(name))

    async def finish_landed(self) -> None:
        while True:
            tip = self.room.tip.commit
            for task in self.store.tasks.live_reverts():
                if self.store.submissions.last_landed_of_task(task.id):
                    await self.finish_unless_used(task)
            if tip == self.room.tip.commit:
                await self.room.tip.moved.wait()

    async def finish_unless_used(self, task: Task) -> None:
        """No agent comes back to finish a revert that has landed or was cancelled."""
        if not task.agent:
            with suppress(Error, OSError):  # Someone works in it.
                await self.finisher.finish(task)


def with_waivers(draft: Submission, task: Task) -> Submission:
    """Once someone has changed the daemon's commit, it is judged like any other work."""
    is_as_made = task.revert and task.revert.commit == draft.commit
    return replace(draft, approved=WAIVED) if is_as_made else draft


def _command(landed: Submission) -> str:
    """Return the command that reverts just this landing."""
    return f"coordinatord revert {shlex.quote(f'{landed.task}@{_landing(landed).commit[:10]}')}"


def _landing(landed: Submission) -> Landing:
    assert landed.landing
    return landed.landing
