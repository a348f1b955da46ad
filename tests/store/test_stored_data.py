"""What a released version stored must open, whole, for ever."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from coordinatord.store.database import SCHEMA_VERSION, Store
from coordinatord.store.outcomes import Reason
from coordinatord.store.records import Number, Removal, Rename

VERSION_1_ROWS = {
    "worktrees": 4,
    "tasks": 5,
    "submissions": 4,
    "carried": 4,
    "pushes": 1,
    "tickets": 3,
    "runs": 7,
    "reviews": 3,
    "entries": 34,
    "answers": 8,
}
VERSIONS = range(1, SCHEMA_VERSION + 1)


def load_fixture(version, database):
    """Write what a version stored to this path. The fixtures are never generated again."""
    script = Path(__file__).with_name("fixtures") / f"state-v{version}.sql"
    database.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script.read_text("utf-8"))
    return database


def open_as_daemon(database):
    store = Store(database, fence=lambda: None)
    store.prepare(expect_data=True)
    return store


def query(database, statement):
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement)]


def rows_by_table(database):
    tables = query(database, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {each["name"]: query(database, f"SELECT * FROM {each['name']}") for each in tables}


def schema(database):
    return query(database, "SELECT name, sql FROM sqlite_master ORDER BY name")


@pytest.mark.parametrize("version", VERSIONS)
def test_migrating_keeps_every_stored_value(version, tmp_path):
    database = load_fixture(version, tmp_path / "state.db")
    before = rows_by_table(database)

    open_as_daemon(database).close()

    assert query(database, "PRAGMA user_version") == [{"user_version": SCHEMA_VERSION}]
    after = rows_by_table(database)
    for table, old_rows in before.items():
        for old, new in zip(old_rows, after[table], strict=True):
            assert old.items() <= new.items(), table


@pytest.mark.parametrize("version", VERSIONS)
def test_a_migrated_file_has_the_schema_of_a_new_one(version, tmp_path):
    migrated = load_fixture(version, tmp_path / "migrated.db")
    open_as_daemon(migrated).close()
    with closing(Store(tmp_path / "new.db", fence=lambda: None)) as new:
        new.prepare(expect_data=False)

    assert schema(migrated) == schema(new.path)


def test_a_reader_sees_version_1_migrated_and_leaves_the_file_alone(tmp_path):
    database = load_fixture(1, tmp_path / "state.db")
    before = database.read_bytes()

    with closing(Store(database)) as store:
        assert [each.ticket for each in store.tickets.reserved_by(2)] == ["SP-153"]

    assert database.read_bytes() == before


def test_version_1_gets_task_ids_and_the_state_that_was_in_its_log(tmp_path):
    with closing(open_as_daemon(load_fixture(1, tmp_path / "state.db"))) as store:
        ids = {task.name: task.id for task in store.tasks.all()}
        for row in (*store.entries.all(), *store.tickets.all()):
            assert row.task_id == ids.get(row.task)
        for run in store.runs.all():
            assert run.task_ids == [ids[name] for name in run.tasks]
        assert [(each.submission, each.path) for each in store.numbered_drafts.all()] == [
            (1, "posts/sp-pending-preface.md")
        ]
        assert store.tasks[1].removal == Removal("Finished 序言.", None, False, None)
        assert store.tasks[2].last_failure == "Gate tests exited with status 1.\nbad is broken"
        assert store.tasks[2].removal is None
        assert store.submissions[3].reason is Reason.PROTECTED_PATH


def test_version_1_opens_whole(lab):
    store = open_as_daemon(load_fixture(1, lab.create().repo / ".git/coordinatord/state.db"))
    assert {table: len(getattr(store, table).all()) for table in VERSION_1_ROWS} == VERSION_1_ROWS
    landed = store.submissions[1]
    assert (landed.task, landed.flakes, landed.review) == ("序言", 1, "cross-vendor")
    assert landed.landing.renames == {
        "posts/sp-pending-preface.md": Rename("posts/sp-152-preface.md", Number("SP", 152))
    }
    assert [each.state for each in store.submissions.all()] == [
        "landed",
        "rejected",
        "held",
        "queued",
    ]
    assert store.pushes.all()[0].landings[0].tickets == ["SP-155"]
    assert (store.tasks[1].agent.vendor, store.facts.number_floors.get()) == (
        "anthropic",
        {"SP": 153},
    )
    store.close()

    assert lab.operator("log", "--verify")["count"] == VERSION_1_ROWS["entries"]
    assert [each["state"] for each in lab.operator("tickets")["tickets"]] == [
        "landed",
        "reserved",
        "released",
    ]
    report = lab.operator("report", "--since", "9999w")
    assert report["landed"][0]["evidence"][0]["text"] == "Line one\nLine two"
    assert len(lab.operator("status")["tasks"]) == 4


def test_version_2_opens_whole(lab):
    rows = {
        "worktrees": 5,
        "tasks": 6,
        "submissions": 6,
        "carried": 7,
        "numbered_drafts": 1,
        "pushes": 1,
        "tickets": 3,
        "runs": 10,
        "entries": 36,
        "answers": 10,
    }
    database = load_fixture(2, lab.create().repo / ".git/coordinatord/state.db")
    with closing(open_as_daemon(database)) as store:
        assert {table: len(getattr(store, table).all()) for table in rows} == rows
        _, resolved, rejected, held, cancelled, queued = store.submissions.all()
        assert resolved.target == "origin/main"
        assert resolved.landing.notes == ["The queue merged a conflict in CHANGELOG.md."]
        assert rejected.reason is Reason.GATE_FAILED
        assert list(held.judged_change) == ["coordinator.toml"]
        assert [each.task_id for each in cancelled.borrowed] == [rejected.task_id]
        assert store.tasks[cancelled.task_id].started_by == rejected.task_id
        assert store.pushes.all()[0].landings[0].submission == queued.id
        assert store.facts.track_record.get().flaky_runs.count(True) == 1

    assert lab.operator("log", "--verify")["count"] == rows["entries"]
    assert len(lab.operator("report", "--since", "9999w")["landed"]) == 2
    assert len(lab.operator("status")["tasks"]) == 5
