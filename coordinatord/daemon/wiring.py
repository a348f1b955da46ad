"""Makes the daemon's parts, and gives each the others that it needs."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from anyio.abc import TaskGroup

from agents_shim.protocol import Error
from coordinatord.config import Config
from coordinatord.config.in_force import Settings
from coordinatord.daemon.rehearsal import RehearsalProgress
from coordinatord.git.clean_room import CleanRoom
from coordinatord.git.shallow_fetches import ShallowBoundary
from coordinatord.landing.admission import Admission
from coordinatord.landing.candidates.merging import Merger
from coordinatord.landing.git_settings import GitSettings
from coordinatord.landing.held_work import HeldWork
from coordinatord.landing.publish.local_copy import LocalCopy
from coordinatord.landing.publish.publisher import Publisher
from coordinatord.landing.queue import Queue
from coordinatord.landing.state import QueueState
from coordinatord.landing.submissions import Submissions
from coordinatord.store.batch import Batcher
from coordinatord.store.database import Store
from coordinatord.store.outcomes import State
from coordinatord.system import awake
from coordinatord.system.layout import Layout
from coordinatord.system.waiting import first_of
from coordinatord.system.workers import Warnings, Workers
from coordinatord.tasks import push_guard, recovery
from coordinatord.tasks.activity import TaskActivity
from coordinatord.tasks.cleanup import Cleanup
from coordinatord.tasks.finish import Finisher
from coordinatord.tasks.forecast import Forecast
from coordinatord.tasks.handover import Handover
from coordinatord.tasks.pool import Pool
from coordinatord.tasks.registry import Tasks
from coordinatord.tasks.revert import Reverter
from coordinatord.tasks.sync import Syncer
from coordinatord.tasks.trial_merges import TrialMerger
from coordinatord.tickets.allocator import TicketAllocator
from coordinatord.tickets.journal import TicketJournal
from coordinatord.worklog.log import WorkLog
from coordinatord.worktrees.home import WorktreeHome
from coordinatord.worktrees.workspace import FOR_MERGING, Workspace

FIRST_FETCH_SECONDS = 3.0
logger = logging.getLogger("coordinatord")


class Parts:
    """Owns one of each part. Only the daemon's own folder sees them all."""

    def __init__(self, layout: Layout, settings: Settings, store: Store, group: TaskGroup) -> None:
        self.layout, self.settings, self.store = layout, settings, store
        self.batcher = Batcher(store)
        self.warnings = warnings = Warnings()
        self.workers = workers = Workers(group, warnings)
        self.log = log = WorkLog(store, settings, workers, layout.checkout)
        self.room = room = CleanRoom(layout)
        self.tip = room.tip
        self.shallow_boundary = ShallowBoundary(layout, room)
        if not store.facts.worktree_folder.get():
            store.facts.worktree_folder.set(str(layout.choose_worktrees()))
        self.home = home = WorktreeHome(
            Path(store.facts.worktree_folder.get()), layout, settings, room, workers.spawn
        )
        home.teardowns.on_end = self._announce_teardown
        self.allocator = allocator = TicketAllocator(store, log, room.git)

        self.state = state = QueueState(store, log)
        self.submissions = submissions = Submissions(store, log, allocator)
        self.git_settings = git_settings = GitSettings(room, store, log, warnings, state)
        self.local_copy = LocalCopy(room, home.operator_git, log, workers, warnings)
        self.publisher = Publisher(
            home, store, log, workers, state, allocator, submissions, git_settings, self.local_copy
        )
        merger = Merger(room, store, settings, allocator, Workspace(home, FOR_MERGING))
        self._admission = admission = Admission(room, home.operator_git, store)
        self.queue = Queue(
            home,
            store,
            log,
            state,
            allocator,
            submissions,
            merger,
            admission,
            git_settings,
            self.publisher,
        )
        self.held_work = HeldWork(room, store, log, state, submissions, self.queue)

        self.rehearsal_progress = RehearsalProgress()
        self.pool = Pool(home, store, warnings)
        self.tasks = tasks = Tasks(
            home, store, log, self.pool, allocator, submissions, git_settings
        )
        self.handover = handover = Handover(home, store, tasks, merger, admission)
        self.syncer = Syncer(home, store, log, tasks, handover, merger)
        self.finisher = Finisher(home, store, log, tasks, handover, submissions)
        self.reverter = Reverter(room, store, tasks, merger, self.finisher)
        self.activity = TaskActivity(store, workers, tasks, handover)
        trials = TrialMerger(room, tasks, handover, merger)
        self.forecast = Forecast(store, settings, workers, room.tip, trials)
        self.cleanup = Cleanup(home, store, log, tasks, self.finisher)

    @property
    def config(self) -> Config:
        return self.settings.config

    async def start(self) -> None:
        """Recover from however the last daemon ended, and start the workers."""
        recovery.follow_move(self.home, self.store)
        journal = TicketJournal(self.layout.ticket_journal, self.store, self.log)
        journal.restore_forgotten()
        self.workers.keep_running("journal of tickets", journal.keep_up_to_date)
        self.workers.spawn(self._admission.known_secrets, self.config)
        await self._guard_pushes()
        await self.git_settings.open()
        await self.home.submodules.note_declined()
        self.settings.on_change = self._use_new_settings
        recovery.forget_spares_in_use(self.store, self.pool)
        await self.pool.recover()
        with self.store.transaction():
            for run in self.store.runs.running():
                self.store.runs.update(run.id, result="cancelled")
        await self.publisher.open(self.config)
        await recovery.adopt_unknown_worktrees(self.home, self.store, self.log, self.pool)
        self.workers.keep_running("fetching of the target", self.publisher.serve_refreshes)
        await self.tip.refresh(FIRST_FETCH_SECONDS)
        self.workers.keep_running("queue", self.queue.run)
        self.workers.keep_running("gating of held work", self.held_work.keep_gating)
        self.workers.keep_running("pool of worktrees", self.pool.keep_full)
        self.workers.keep_running("watch on agents", self.cleanup.keep_watch)
        self.workers.keep_running("watch for conflicts", self.forecast.follow_target)
        self.workers.keep_running("finishing of reverts", self.reverter.finish_landed)
        if awake.COMMAND:
            self.workers.keep_running("guard against sleep", self._stay_awake_for_the_queue)

    async def _stay_awake_for_the_queue(self) -> None:
        def has_work() -> bool:
            return not self.state.is_paused and bool(self.store.submissions.in_state(State.QUEUED))

        async def wait_until(wanted: bool) -> None:
            while has_work() != wanted:
                await self.log.appended.wait()

        while True:
            await wait_until(True)
            await first_of(awake.stay_awake, lambda: wait_until(False))

    async def reload(self, surely: bool = False) -> None:
        """Take up any change to coordinator.toml, and return once tickets follow it."""
        await self.settings.reload(surely)
        await self.queue.restarted()

    def _use_new_settings(self, reason: str) -> None:
        logger.info("%s", reason)
        self.queue.restart()
        self.pool.refill()
        self.log.record("config", reason, None, "operator")
        self.workers.spawn(self._guard_pushes)

    def _announce_teardown(self, failure: Error | None) -> None:
        self.warnings.set("teardown", failure)
        if failure:
            headline, _, output = failure.message.partition("\n")
            self.log.notify("warning", headline, reason=failure.code, next=failure.next)
            with suppress(Error):  # On a full disk, the removal must still go on.
                self.log.record("warning", headline, output=output)

    async def _guard_pushes(self) -> None:
        problem = await push_guard.install(self.home.operator_git, self.layout.state)
        self.warnings.set(push_guard.UNGUARDED, problem)
