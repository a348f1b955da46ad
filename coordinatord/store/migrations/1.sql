-- Version 1. Columns declared JSON_TEXT hold JSON.

CREATE TABLE facts (
    key TEXT PRIMARY KEY,
    value JSON_TEXT NOT NULL
);

CREATE TABLE worktrees (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    block INTEGER NOT NULL UNIQUE,
    state TEXT NOT NULL,
    "commit" TEXT NOT NULL,
    branch TEXT,
    size INTEGER NOT NULL,
    provided JSON_TEXT NOT NULL
);

CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    worktree INTEGER NOT NULL,
    path TEXT NOT NULL,
    branch TEXT NOT NULL,
    base TEXT NOT NULL,
    spec TEXT NOT NULL,
    read_only INTEGER NOT NULL,
    ticket TEXT,
    agent JSON_TEXT,
    started REAL NOT NULL,
    finished REAL
);
CREATE UNIQUE INDEX live_tasks ON tasks (name) WHERE finished IS NULL;
CREATE INDEX tasks_by_path ON tasks (path);

CREATE TABLE submissions (
    id INTEGER PRIMARY KEY,
    task_id INTEGER NOT NULL,
    task TEXT NOT NULL,
    "commit" TEXT NOT NULL,
    submitted REAL NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    message TEXT NOT NULL,
    detail JSON_TEXT NOT NULL,
    approved JSON_TEXT NOT NULL,
    review TEXT,
    flakes INTEGER NOT NULL,
    landing JSON_TEXT,
    decided REAL,
    seen INTEGER NOT NULL
);
CREATE INDEX submissions_by_task ON submissions (task_id);
CREATE INDEX submissions_by_state ON submissions (state);

CREATE TABLE carried (
    id INTEGER PRIMARY KEY,
    submission INTEGER NOT NULL,
    "commit" TEXT NOT NULL
);
CREATE INDEX carried_by_commit ON carried ("commit");

CREATE TABLE pushes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    "commit" TEXT NOT NULL,
    base TEXT NOT NULL,
    landings JSON_TEXT NOT NULL
);

CREATE TABLE tickets (
    id INTEGER PRIMARY KEY,
    series TEXT NOT NULL,
    number INTEGER NOT NULL,
    ticket TEXT NOT NULL,
    task TEXT,
    state TEXT NOT NULL,
    at REAL NOT NULL,
    "commit" TEXT,
    UNIQUE (series, number)
);
CREATE INDEX tickets_by_task ON tickets (task) WHERE task IS NOT NULL;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    gate TEXT NOT NULL,
    digest TEXT NOT NULL,
    tree TEXT NOT NULL,
    "commit" TEXT NOT NULL,
    purpose TEXT NOT NULL,
    slot INTEGER NOT NULL,
    tasks JSON_TEXT NOT NULL,
    started REAL NOT NULL,
    seconds REAL NOT NULL,
    result TEXT NOT NULL
);
CREATE INDEX runs_by_tree ON runs (tree);
CREATE INDEX open_runs ON runs (result);

CREATE TABLE reviews (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL,
    agent TEXT NOT NULL,
    vendor TEXT,
    findings JSON_TEXT NOT NULL
);
CREATE INDEX reviews_by_digest ON reviews (digest);

CREATE TABLE entries (
    seq INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    author TEXT NOT NULL,
    task TEXT,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    data JSON_TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE INDEX entries_by_task ON entries (task, kind) WHERE task IS NOT NULL;
CREATE TRIGGER entries_never_change BEFORE UPDATE ON entries
BEGIN SELECT RAISE(ABORT, 'the work log is append-only'); END;
CREATE TRIGGER entries_never_go BEFORE DELETE ON entries
BEGIN SELECT RAISE(ABORT, 'the work log is append-only'); END;

CREATE TABLE replies (
    id INTEGER PRIMARY KEY,
    request TEXT NOT NULL,
    answer JSON_TEXT NOT NULL
);
