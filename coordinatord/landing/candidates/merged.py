"""The result of merging a submission, which is corrected file by file before it is used."""

from __future__ import annotations

from dataclasses import dataclass, field

from agents_shim.protocol import Error
from agents_shim.text import some
from coordinatord.config import Config
from coordinatord.git import trees
from coordinatord.git.commands import Change, TreeEntry
from coordinatord.git.trees import OURS
from coordinatord.landing.change import Commit, ProposedChange, Work
from coordinatord.store.outcomes import RESUBMIT, Reason, Refusal
from coordinatord.store.records import Rename

MAX_EXPLAINED = 10


@dataclass
class Merged:
    """Owns git's merge of one submission, and each place where the queue decides otherwise."""

    onto: str
    base: str
    """`onto`, with what has already landed from this work added as parents."""
    commits: list[Commit]
    """The commits that are new."""
    git_merge: trees.Merge
    changes: dict[str, Change]
    conflicts: set[str]
    earlier: dict[str, Rename]
    """The drafts of this work that have already landed, by their placeholder names."""
    options: tuple[str, ...]
    """What git was told, so that a merge in a worktree can be told the same."""
    settled: dict[str, TreeEntry | None] = field(default_factory=dict)
    """Where the result differs from git's own merge."""
    resolved: list[str] = field(default_factory=list)
    """The files whose conflicts were settled automatically."""
    why_unsettled: dict[str, str] = field(default_factory=dict)
    """For a file that conflicts: why that needs judgement."""
    rewritten: list[str] = field(default_factory=list)
    """The files in which an amend or reset removed landed work, which git's merge would keep."""
    dropped_landing: str | None = None
    """A landed commit that the task's history has lost, where its intent is not clear."""
    unseen_revert: str | None = None
    """A commit that reverted work on which this stands, and that the task has not merged."""
    needs_tools: bool = False
    """Whether some files were left as they are, because a tool would have to merge them."""

    def settle(self, path: str, entry: TreeEntry | None) -> None:
        old = self.on_target(path)
        self.settled[path] = entry
        self.conflicts.discard(path)
        self.changes[path] = Change(old, entry)
        if old == entry:
            del self.changes[path]

    def on_target(self, path: str) -> TreeEntry | None:
        if path in self.changes:
            return self.changes[path].old
        return self.git_merge.conflicts.get(path, {}).get(OURS)

    @property
    def clean(self) -> bool:
        # Some conflicts, such as a folder that was split in two, name no file.
        return not self.conflicts and (self.git_merge.clean or bool(self.git_merge.conflicts))

    @property
    def empty(self) -> bool:
        return self.clean and not self.changes and not self.needs_tools

    def require_clear_intent(self) -> None:
        if commit := self.unseen_revert:
            raise Refusal(
                Reason.REVERTED,
                f"This branch builds on work that the operator has reverted, in {commit[:10]}.",
                "Run `agents-shim sync`, which takes that work out here too. To bring it back, "
                f"then run `git revert -m 1 {commit[:10]}`. Submit again.",
            )
        if commit := self.dropped_landing:
            raise Refusal(
                Reason.REWRITTEN_HISTORY,
                f"This branch no longer holds its work that landed as {commit[:10]}, and it is not "
                "clear whether that should be taken back.",
                "Run `agents-shim sync`. To take it back, then run `git revert "
                f"{commit[:10]}`. Submit again.",
            )

    def proposed(self, config: Config, work: Work, tip: str) -> ProposedChange:
        """Return the record of what would land. Raise if that is nothing, or has a conflict."""
        self.require_clear_intent()
        if not self.clean and "not found" in self.git_merge.stderr:
            cause = " ".join(self.git_merge.stderr.split())
            raise Error("missing_tool", f"A merge driver cannot run: {cause}", "Install it.")
        if not self.clean:
            files, whys = sorted(self.conflicts), self.why_unsettled
            lines = [f"The queue could not merge {p}: {whys[p]}." for p in files if p in whys]
            raise Refusal(
                Reason.CONFLICT,
                f"It conflicts with {config.target} in {some(files) or 'a renamed folder'}.",
                f"Run `agents-shim sync`, resolve the conflict, {RESUBMIT}.",
                files=files,
                lines=lines[:MAX_EXPLAINED],
            )
        if not self.changes and not self.merged_branches(work):
            text = f"{config.target} already has all of it."
            raise Refusal(Reason.NOTHING_TO_LAND, text, "agents-shim finish")
        return self.as_change(config, work, tip)

    def as_change(self, config: Config, work: Work, tip: str) -> ProposedChange:
        return ProposedChange(
            config,
            work,
            tip,
            self.onto,
            dict(self.changes),
            tuple(self.commits),
            tuple(self.resolved),
        )

    def merged_branches(self, work: Work) -> list[str]:
        """Return the tips of the long-lived branches that this merge brings in."""
        new = {commit.id for commit in self.commits}
        return [tip for tip in work.submission.merged_branches if tip in new]
