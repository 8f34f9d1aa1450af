-- The tables are altered in place, so that the application's views, triggers, indexes and foreign
-- keys follow them. With this setting on, views and triggers would not.
PRAGMA legacy_alter_table = OFF;

-- One row, for as long as the migration takes. A constraint's name is the only message that plain
-- SQL can raise.
CREATE TABLE winddown_migration (
    version   INTEGER CONSTRAINT
        "this script is for a store of format 1, and this one has another"
        CHECK (version = 1),
    workers   INTEGER CONSTRAINT
        "workers of an earlier release may be live. Stop them and try again. If they were killed, run `winddown migrate`, or first run: UPDATE winddown_workers SET gone = 1"
        CHECK (workers = 0),
    obstacles INTEGER CONSTRAINT
        "a view, trigger or index uses winddown_jobs.checkpoint, or a view shows a column that is to be renamed. `winddown migrate` names it"
        CHECK (obstacles = 0),
    whole     INTEGER CONSTRAINT
        "an earlier statement failed, so the migration was rolled back"
        CHECK (whole),
    -- The range of `seq` that is being converted.
    low       INTEGER NOT NULL DEFAULT -9223372036854775808,
    high      INTEGER NOT NULL DEFAULT 9223372036854775807
);

INSERT INTO winddown_migration (version, workers)
SELECT max(version), (SELECT count(*) FROM winddown_workers WHERE NOT gone) FROM winddown_meta;

-- A view's column that has no name of its own is renamed with ours, which would break its readers.
-- CROSS JOIN keeps SQLite from compiling the views that do not matter.
CREATE TABLE winddown_view_columns AS
SELECT v.name AS owner, c.name AS name
FROM sqlite_schema v
CROSS JOIN (
    VALUES ('jobs', 'prune_at'), ('jobs', 'round'), ('jobs', 'cause'), ('jobs', 'cause_job'),
           ('jobs', 'cancel_keep'), ('jobs', 'parent_keep'), ('jobs', 'key_name'),
           ('long_args', 'seq'), ('workers', 'lease_ms'), ('dependencies', 'round'),
           ('releases', 'key_name'), ('releases', 'round'), ('queues', 'rate_ms'),
           ('queues', 'claimed'), ('claims', 'claimed_at'), ('claims', 'jobs')
) renamed
CROSS JOIN pragma_table_info(v.name) c
WHERE v.type = 'view' AND instr(lower(v.sql), 'winddown_' || renamed.column1)
  AND lower(v.sql) GLOB '*[^a-z0-9_]' || renamed.column2 || '[^a-z0-9_]*'
  AND lower(c.name) = renamed.column2;

-- The new columns come before the renaming, which checks that the application's views and triggers
-- still compile.
ALTER TABLE winddown_jobs ADD COLUMN never_ahead INTEGER NOT NULL DEFAULT 0;
