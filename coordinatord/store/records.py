"""One record type for each table. A new record has the id 0 until it is stored."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from coordinatord.store.outcomes import Reason, State

Author = Literal["agent", "daemon", "operator"]
WorktreeState = Literal["making", "spare", "taken"]
TicketState = Literal["reserved", "landed", "released", "taken"]
WaitKind = Literal["permission", "answer", "instructions"]
RunResult = Literal["running", "passed", "failed", "cancelled"]


class Worktree(Struct, frozen=True, kw_only=True):
    id: int = 0
    block: int
    """Which range of ports it has."""
    state: WorktreeState = "making"
    """While it is being made or removed, it is "making", and a new daemon discards it."""
    commit: str = ""
    branch: str | None = None
    size: int = 0
    """Bytes on disk, if it was ever a spare."""
    provided: list[str] = field(default_factory=list)
    """The files and folders that the daemon copied in, or that its set-up made."""


class TmuxPane(Struct, frozen=True):
    socket: str
    """That of its server. Each server numbers its panes from %0."""
    id: str


class Wait(Struct, frozen=True):
    """What an agent is waiting for from a person."""

    kind: WaitKind
    text: str
    since: float
    session: str
    subagent: str
    pane: TmuxPane | None
    """Where it asks."""
    command: str
    """The start of the shell command that it wants to run."""
    is_announced: bool = False


class Agent(Struct, frozen=True):
    """Who works on a task, as far as the shim could tell."""

    vendor: str | None = None
    pid: int | None = None
    born: float | None = None
    """The process's start time, since process ids are reused."""
    transcript: str | None = None
    ended: float | None = None
    session: str | None = None
    """The id of the Claude Code conversation that began in this task."""
    earlier_vendors: tuple[str, ...] = ()
    """The vendors of the other agents that have written for this task."""
    wait: Wait | None = None


class TaskName(NamedTuple):
    """A task's id, with the name to show for it."""

    id: int | None
    name: str


class PlanFailure(Struct, frozen=True):
    """Why a plan gave up on a task."""

    stage: str
    message: str
    at: float


class Reminder(Struct, frozen=True):
    """The last thing that a stopping agent was told."""

    commit: str
    in_a_row: int
    matter: str = ""


class Removal(Struct, frozen=True):
    """What became of a finished task's worktree."""

    message: str
    saved: str | None
    unlanded: bool
    leftovers: str | None


class WriterState(Struct, frozen=True):
    """Where a plan's writer stands, so that a later run can go on from there."""

    last_call: dict[str, Any] | None = None
    is_in_call: bool = False


class Revert(Struct, frozen=True):
    """What the task that `coordinatord revert` made is to take back."""

    submissions: list[int]
    commit: str
    """The commit that the daemon made for that."""


class BuildsOn(Struct, frozen=True):
    """The unlanded work from which a task was started."""

    task_id: int
    commit: str


class Task(Struct, frozen=True, kw_only=True):
    id: int = 0
    name: str
    worktree: int
    path: str
    branch: str
    base: str
    """The target's tip when the task began."""
    started: float
    spec: str = ""
    read_only: bool = False
    ticket: str | None = None
    agent: Agent | None = None
    finished: float | None = None
    started_by: int | None = None
    """The task whose agent started this one."""
    spec_by: int | None = None
    """The task whose agent wrote the spec. None means the operator."""
    spec_revision: int = 0
    review_rounds: int = 0
    """How many reviews it has failed since it last landed."""
    last_failure: str = ""
    """The newest rejection, conflict or failed command, for an advisor to read."""
    judging_cost: float = 0.0
    """The dollars that its reviewers and advisors have cost."""
    target: str | None = None
    """The target when it started. Format version 1 did not record that."""
    plan_failure: PlanFailure | None = None
    writer: WriterState | None = None
    reminder: Reminder | None = None
    removal: Removal | None = None
    bumped: float | None = None
    """When the operator put it first. That holds until it lands."""
    revert: Revert | None = None
    builds_on: BuildsOn | None = None

    @property
    def as_name(self) -> TaskName:
        return TaskName(self.id, self.name)


class Number(Struct, frozen=True, order=True):
    series: str
    number: int


class Rename(Struct, frozen=True):
    path: str
    number: Number


class Landing(Struct, frozen=True):
    """What a submission is, or would be, on the target."""

    submission: int
    commit: str
    numbers: list[Number] = field(default_factory=list)
    tickets: list[str] = field(default_factory=list)
    renames: dict[str, Rename] = field(default_factory=dict)
    """What became of each file that had a placeholder."""
    subject: str = ""
    notes: list[str] = field(default_factory=list)
    """Sentences on what the agent and the operator should know of it."""
    candidate: str | None = None
    """The commit that the queue built. A forge may squash several of those into one `commit`."""


class Borrowed(Struct, frozen=True):
    """A commit in a submission that was not made in its task."""

    commit: str
    source: str
    """Whose it is, as words that follow "commits of"."""
    task_id: int | None = None
    is_folded: bool = False
    """An amend or a squash has put its changes into a commit of the task."""


class Submission(Struct, frozen=True, kw_only=True):
    id: int = 0
    task_id: int
    task: str
    commit: str
    submitted: float
    state: State = State.QUEUED
    reason: Reason | None = None
    message: str = ""
    detail: dict[str, Any] = field(default_factory=dict)
    approved: list[Reason] = field(default_factory=list)
    """The reasons for holding it that the operator has waived."""
    review: str | None = None
    flakes: int = 0
    landing: Landing | None = None
    decided: float | None = None
    seen: bool = False
    """Whether the agent has been told the outcome."""
    target: str | None = None
    """The target that it was submitted for, or landed on. Format version 1 did not record that."""
    spec_revision: int = 0
    judged_change: dict[str, str] | None = None
    """The fingerprints of the diff for which it was held. An approval is for that diff only."""
    borrowed: list[Borrowed] = field(default_factory=list)
    merged_branches: list[str] = field(default_factory=list)
    """The tips of the long-lived branches that it merged, which stay parents of what lands."""
    silenced_tests: list[str] = field(default_factory=list)
    """The tests that it was held for silencing."""
    commit_message: str | None = None
    """The message to land with, if its agent gave one."""
    reverted_by: int | None = None
    """The landed submission that took it back."""

    @property
    def as_name(self) -> TaskName:
        return TaskName(self.task_id, self.task)


class NumberedDraft(Struct, frozen=True, kw_only=True):
    """The path with a placeholder under which a landed submission had an article."""

    id: int = 0
    submission: int
    path: str


class Carried(Struct, frozen=True, kw_only=True):
    """A commit that was new in a submission. Other tasks may have it too."""

    id: int = 0
    submission: int
    commit: str


class Push(Struct, frozen=True, kw_only=True):
    """The intent to move the target from `base` to `commit`, recorded before the attempt."""

    id: int = 0
    commit: str
    base: str
    landings: list[Landing]

    @property
    def submissions(self) -> list[int]:
        return [landing.submission for landing in self.landings]


class Ticket(Struct, frozen=True, kw_only=True):
    id: int = 0
    series: str
    number: int
    ticket: str
    task: str | None
    state: TicketState
    """ "taken" means that it was reserved here, and then reached the target by an outside push."""
    at: float
    commit: str | None = None
    task_id: int | None = None


class Run(Struct, frozen=True, kw_only=True):
    """One gate on one tree. Runs that passed are the verdict cache."""

    id: int = 0
    gate: str
    digest: str
    tree: str
    commit: str
    purpose: str
    slot: int
    tasks: list[str]
    started: float
    seconds: float = 0
    result: RunResult = "running"
    task_ids: list[int] = field(default_factory=list)


class Finding(Struct, frozen=True):
    severity: Literal["blocker", "major", "minor"]
    text: str
    file: str | None = None
    line: int | None = None
    verified: bool = True
    """False if the place that it cites does not exist."""


class Review(Struct, frozen=True, kw_only=True):
    """One reviewer's valid answer. The digest covers all that it was given, and its settings."""

    id: int = 0
    digest: str
    agent: str
    vendor: str | None
    findings: list[Finding]


class LogEntry(Struct, frozen=True):
    seq: int
    at: float
    author: Author
    task: str | None
    kind: str
    text: str
    data: dict[str, Any]
    hash: str
    task_id: int | None = None


class StoredAnswer(Struct, frozen=True, kw_only=True):
    id: int = 0
    request: str
    answer: dict[str, Any]
