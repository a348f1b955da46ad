"""The single values in the state file, each with its name and type."""

from __future__ import annotations

from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field

from coordinatord.store.records import Push
from coordinatord.store.table import Execute, to_json

T = TypeVar("T")


class Breach(Struct, frozen=True):
    """A forge merged a tree that was never gated."""

    at: float
    text: str
    next: str


class ScratchBranch(Struct, frozen=True):
    """A branch of the queue's own on a remote, which has to be removed in the end."""

    name: str
    commit: str
    remote: str
    has_request: bool = False
    has_ended: bool = False
    """Whether CI has ended on it, so that there is nothing to cancel."""
    push: int | None = None
    """The id of the stored push that its request is to land."""
    kept_for: Push | None = None
    """The push whose request stays open, with its approvals, until these submissions are back."""


class TestBaseline(Struct, frozen=True):
    """The tests that passed on the target in one gate, each with its source file."""

    __test__ = False
    files: dict[str, str]
    is_selective: bool = False
    """The gate chooses its tests by what changed, so a missing test means nothing."""


class TrackRecord(Struct):
    """What the queue has learnt about this repository's gates and submissions."""

    silent_faults: list[bool] = field(default_factory=list)
    """For each recent submission: whether it failed in a way that only whole runs could find."""
    flaky_runs: list[bool] = field(default_factory=list)
    """For each recent run on good work: whether it failed by chance."""
    flaky_tests: dict[str, int] = field(default_factory=dict)
    """How often each test has failed and then passed."""
    run_seconds: float | None = None
    """How long a green run usually takes, with its checkout and set-up."""
    probe_seconds: float | None = None
    gate_seconds: dict[str, float] = field(default_factory=dict)
    """How long each gate's own command usually takes to pass."""
    wrong_hints: int = 0
    """How many more times a named file has pointed to good work than to bad work, at least 0."""


def moving_average(average: float | None, latest: float) -> float:
    return latest if average is None else average + 0.3 * (latest - average)


class Fact(Generic[T]):
    def __init__(self, execute: Execute, key: str, kind: object, default: T) -> None:
        self._execute, self._key, self._kind, self._default = execute, key, kind, default

    def get(self) -> T:
        rows = self._execute("SELECT value FROM facts WHERE key = ?", [self._key])
        return msgspec.convert(rows[0][0], self._kind) if rows else self._default

    def set(self, value: T) -> None:
        self._execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [self._key, to_json(value)])


class Facts:
    """Owns the names of the facts. A name never changes, since it is stored."""

    def __init__(self, execute: Execute) -> None:
        self._execute = execute
        self.is_running = Fact(execute, "running", bool, False)
        self.is_paused = Fact(execute, "paused", bool, False)
        self.worktree_folder = Fact(execute, "worktrees", str, "")
        self.git_folder = Fact(execute, "repository", str, "")
        # The number and hash of the last entry, to detect entries deleted from the log's end.
        self.log_head = Fact(execute, "log head", tuple[int, str], (0, ""))
        # For each series, the number above all that were ever on the target.
        self.number_floors = Fact[dict[str, int]](execute, "floors", dict[str, int], {})
        # Numbers that a reservation passed over because a candidate had them. If that candidate
        # fails, they are given out next, so that no gap stays.
        self.skipped_numbers = Fact[dict[str, list[int]]](
            execute, "skipped", dict[str, list[int]], {}
        )
        # Commits that a rewind took off the target, and that must never be pushed back.
        self.removed_commits = Fact[list[str]](execute, "removed commits", list[str], [])
        # The pull request that the queue itself is closing.
        self.withdrawn_request = Fact(execute, "withdrawing", str, "")
        # The push that has taken over an earlier one's pull request, and that request's branch.
        self.reused_request = Fact(execute, "reused request", tuple[str, str], ("", ""))
        self.scratch_branches = Fact[list[ScratchBranch]](
            execute, "scratch branches", list[ScratchBranch], []
        )
        # The checks that passed last time, of those that a forge does not list in advance.
        self.usual_checks = Fact[list[str]](execute, "usual checks", list[str], [])
        self.breach = Fact[Breach | None](execute, "breach", Breach, None)
        self.track_record = Fact[TrackRecord | None](execute, "track record", TrackRecord, None)

    def tip_of(self, target: str) -> Fact[str | None]:
        return Fact[str | None](self._execute, f"tip of {target}", str, None)

    def bypassed_rules_of(self, target: str) -> Fact[str]:
        """What the remote said when it let a push through despite the branch's rules."""
        return Fact(self._execute, f"bypassed rules of {target}", str, "")

    def baseline_of(self, gate: str) -> Fact[TestBaseline | None]:
        return Fact[TestBaseline | None](self._execute, f"tests of {gate}", TestBaseline, None)
