-- Version 2 joins rows by task id, and keeps in the tables all the state that version 1 looked up
-- in the work log.

CREATE INDEX tasks_by_name ON tasks (name);

-- Version 1 knew only a task's name. The task meant is the newest of that name at the time.
DROP TRIGGER entries_never_change;
DROP INDEX entries_by_task;
ALTER TABLE entries ADD COLUMN task_id INTEGER;
UPDATE entries SET task_id = (
    SELECT max(id) FROM tasks WHERE name = entries.task AND started <= entries.at
) WHERE task IS NOT NULL;
CREATE INDEX entries_by_task ON entries (task_id, kind) WHERE task_id IS NOT NULL;
CREATE TRIGGER entries_never_change BEFORE UPDATE ON entries
BEGIN SELECT RAISE(ABORT, 'the work log is append-only'); END;

DROP INDEX tickets_by_task;
ALTER TABLE tickets ADD COLUMN task_id INTEGER;
UPDATE tickets SET task_id = coalesce(
    (SELECT max(id) FROM tasks WHERE name = tickets.task AND started <= tickets.at),
    (SELECT min(id) FROM tasks WHERE name = tickets.task)
) WHERE task IS NOT NULL;
CREATE INDEX tickets_by_task ON tickets (task_id) WHERE task_id IS NOT NULL;

ALTER TABLE runs ADD COLUMN task_ids JSON_TEXT NOT NULL DEFAULT '[]';
UPDATE runs SET task_ids = (
    SELECT json_group_array(coalesce(
        (SELECT max(id) FROM tasks WHERE name = names.value AND started <= runs.started), 0
    )) FROM json_each(runs.tasks) AS names
);

ALTER TABLE submissions ADD COLUMN target TEXT;
ALTER TABLE submissions ADD COLUMN spec_revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE submissions ADD COLUMN judged_change JSON_TEXT;
ALTER TABLE submissions ADD COLUMN borrowed JSON_TEXT NOT NULL DEFAULT '[]';
ALTER TABLE submissions ADD COLUMN merged_branches JSON_TEXT NOT NULL DEFAULT '[]';
ALTER TABLE submissions ADD COLUMN silenced_tests JSON_TEXT NOT NULL DEFAULT '[]';
ALTER TABLE submissions ADD COLUMN commit_message TEXT;
ALTER TABLE submissions ADD COLUMN reverted_by INTEGER;
UPDATE submissions SET spec_revision = (
    SELECT count(*) FROM entries
    WHERE task_id = submissions.task_id AND kind = 'spec' AND at < submissions.submitted
);

CREATE INDEX carried_by_submission ON carried (submission);

CREATE TABLE numbered_drafts (
    id INTEGER PRIMARY KEY,
    submission INTEGER NOT NULL,
    path TEXT NOT NULL
);
CREATE INDEX numbered_drafts_by_path ON numbered_drafts (path);
INSERT INTO numbered_drafts (submission, path)
SELECT submissions.id, renames.key
FROM submissions, json_each(submissions.landing, '$.renames') AS renames;

ALTER TABLE tasks ADD COLUMN started_by INTEGER;
ALTER TABLE tasks ADD COLUMN spec_by INTEGER;
ALTER TABLE tasks ADD COLUMN spec_revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN review_rounds INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN last_failure TEXT NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN judging_cost REAL NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN plan_failure JSON_TEXT;
ALTER TABLE tasks ADD COLUMN writer JSON_TEXT;
ALTER TABLE tasks ADD COLUMN reminder JSON_TEXT;
ALTER TABLE tasks ADD COLUMN removal JSON_TEXT;
ALTER TABLE tasks ADD COLUMN target TEXT;
ALTER TABLE tasks ADD COLUMN bumped REAL;
ALTER TABLE tasks ADD COLUMN revert JSON_TEXT;
ALTER TABLE tasks ADD COLUMN builds_on JSON_TEXT;

-- For each task, the number of its newest entry of each kind.
CREATE TEMP VIEW newest AS
SELECT task_id, kind, max(seq) AS seq FROM entries WHERE task_id IS NOT NULL GROUP BY task_id, kind;
CREATE TEMP TABLE last_entries AS
SELECT entries.* FROM newest JOIN entries USING (seq);
CREATE INDEX temp.last_entries_by_task ON last_entries (task_id, kind);

UPDATE tasks SET
    spec_revision = (SELECT count(*) FROM entries WHERE task_id = tasks.id AND kind = 'spec'),
    review_rounds = (
        SELECT count(*) FROM entries
        WHERE task_id = tasks.id AND kind = 'rejected'
            AND json_extract(data, '$.reason') = 'review_failed'
            AND seq > coalesce(
                (SELECT seq FROM last_entries WHERE task_id = tasks.id AND kind = 'landed'), 0
            )
    ),
    last_failure = coalesce((
        SELECT text || char(10) || coalesce(json_extract(data, '$.output'), '')
        FROM last_entries WHERE task_id = tasks.id AND kind = 'rejected'
    ), ''),
    judging_cost = (
        SELECT total(json_extract(data, '$.cost')) FROM entries
        WHERE task_id = tasks.id AND kind IN ('review', 'advice')
    ),
    plan_failure = (
        SELECT CASE kind WHEN 'task_failed' THEN json_object(
            'stage', json_extract(data, '$.stage'),
            'message', json_extract(data, '$.output'),
            'at', at
        ) END
        FROM last_entries
        WHERE task_id = tasks.id AND kind IN ('task_failed', 'attempt', 'submitted')
        ORDER BY seq DESC LIMIT 1
    ),
    writer = (
        SELECT CASE WHEN kind != 'spec' THEN json_object(
            'is_in_call', json(iif(kind = 'attempt', 'true', 'false')),
            'last_call', json((
                SELECT data FROM last_entries WHERE task_id = tasks.id AND kind = 'writer'
            ))
        ) END
        FROM last_entries WHERE task_id = tasks.id AND kind IN ('attempt', 'writer', 'spec')
        ORDER BY seq DESC LIMIT 1
    ),
    reminder = (
        SELECT data FROM last_entries WHERE task_id = tasks.id AND kind = 'reminded'
    ),
    removal = (
        SELECT json_set(data, '$.message', text)
        FROM last_entries WHERE task_id = tasks.id AND kind = 'finished'
    );

DROP TABLE last_entries;
DROP VIEW newest;
