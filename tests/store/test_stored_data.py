"""What a released version stored must open, whole, for ever."""

import sqlite3
from contextlib import closing
from pathlib import Path

from coordinatord.store.database import Store
from coordinatord.store.records import Number, Rename

ROWS = {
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


def test_version_1_opens_whole(lab):
    database = lab.create().repo / ".git/coordinatord/state.db"
    database.parent.mkdir()
    with closing(sqlite3.connect(database)) as old:
        old.executescript(
            Path(__file__).with_name("fixtures").joinpath("state-v1.sql").read_text("utf-8")
        )

    store = Store(database, fence=lambda: None)
    store.prepare(expect_data=True)
    assert {table: len(getattr(store, table).all()) for table in ROWS} == ROWS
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

    assert lab.operator("log", "--verify")["count"] == ROWS["entries"]
    assert [each["state"] for each in lab.operator("tickets")["tickets"]] == [
        "landed",
        "reserved",
        "released",
    ]
    report = lab.operator("report", "--since", "9999w")
    assert report["landed"][0]["evidence"][0]["text"] == "Line one\nLine two"
    assert len(lab.operator("status")["tasks"]) == 4
