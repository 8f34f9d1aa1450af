-- These come after the checkpoints have left the column `tenant`.
DROP INDEX winddown_ready;
DROP INDEX winddown_held;
CREATE INDEX winddown_ready ON winddown_jobs (queue, kind, suspect, tenant, priority DESC, due_at)
    WHERE state = 'ready';
CREATE INDEX winddown_held ON winddown_jobs (worker, queue, tenant) WHERE worker IS NOT NULL;
CREATE INDEX winddown_by_tenant ON winddown_jobs (tenant, id) WHERE tenant IS NOT NULL;
CREATE INDEX winddown_late ON winddown_jobs (start_by)
    WHERE start_by IS NOT NULL AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready');
CREATE INDEX winddown_outside_lanes ON winddown_jobs (queue, tenant)
    WHERE tenant IS NOT NULL
      AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready' AND suspect);

CREATE TABLE winddown_lanes (
    seq      INTEGER PRIMARY KEY,
    queue    TEXT    NOT NULL,
    tenant   TEXT    NOT NULL,
    priority INTEGER NOT NULL,
    kind     TEXT    NOT NULL,
    turn     INTEGER NOT NULL,
    opens_at INTEGER
) STRICT;

CREATE UNIQUE INDEX winddown_tenant_lanes ON winddown_lanes (queue, tenant, priority, kind);
CREATE INDEX winddown_open ON winddown_lanes (queue, kind, priority DESC, turn)
    WHERE opens_at IS NULL;
CREATE INDEX winddown_closed ON winddown_lanes (queue, opens_at) WHERE opens_at IS NOT NULL;
CREATE INDEX winddown_lanes_without_tenant ON winddown_lanes (queue) WHERE tenant = '';
CREATE INDEX winddown_all_lanes ON winddown_lanes (seq);

CREATE TABLE winddown_turns (
    queue    TEXT    NOT NULL,
    priority INTEGER NOT NULL,
    present  INTEGER NOT NULL,
    newest   INTEGER NOT NULL,
    largest  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (queue, priority)
) STRICT, WITHOUT ROWID;

CREATE VIEW winddown_add_lane (queue, tenant, priority, kind) AS
SELECT NULL, NULL, NULL, NULL WHERE false;

CREATE TRIGGER winddown_first_turn INSTEAD OF INSERT ON winddown_add_lane
WHEN NOT EXISTS (SELECT 1 FROM winddown_lanes INDEXED BY winddown_tenant_lanes
                 WHERE queue = new.queue AND tenant = new.tenant AND priority = new.priority
                   AND kind = new.kind)
 AND EXISTS (SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready
             WHERE state = 'ready' AND queue = new.queue AND kind = new.kind AND suspect = 0
               AND tenant IS nullif(new.tenant, '') AND priority = new.priority) BEGIN
    INSERT INTO winddown_turns (queue, priority, present, newest)
    VALUES (new.queue, new.priority, 0, 1048576)
    ON CONFLICT (queue, priority) DO UPDATE SET newest = min(present, 1 << 62) + 1048576;
    INSERT INTO winddown_lanes (queue, tenant, priority, kind, turn)
    VALUES (
        new.queue, new.tenant, new.priority, new.kind,
        (SELECT min(present, 1 << 62) FROM winddown_turns
         WHERE queue = new.queue AND priority = new.priority)
        + 1 + 1048575 / coalesce((SELECT max(weight, 1) FROM winddown_queue_settings
                                  WHERE name = new.queue || char(10) || new.tenant), 1)
    );
END;

-- These change nothing, but make SQLite compile the application's triggers as a worker's statements
-- will. One that copies `SELECT *` to a table of its own does not fit the new columns.
INSERT INTO winddown_jobs (kind, args) SELECT '', '' WHERE false;
UPDATE winddown_jobs
SET state = state, due_at = due_at, finished_at = finished_at, worker = worker, attempts = attempts,
    history = history, output = output
WHERE false;
DELETE FROM winddown_jobs WHERE false;

CREATE VIEW winddown_format AS SELECT 2 AS version, 2 AS oldest_usable;
UPDATE winddown_meta SET version = 2, oldest_usable = 2;

DROP TABLE winddown_obstacles;
DROP TABLE winddown_view_columns;

-- Some tools go on after an error. For those, these undo it all if a check has failed, or the
-- columns or the jobs could not be changed. So nothing that changes the store may come after them.
INSERT OR ROLLBACK INTO winddown_migration (whole)
SELECT EXISTS (SELECT 1 FROM winddown_migration WHERE obstacles = 0) AND 15 = (
    SELECT count(*) FROM pragma_table_info('winddown_jobs')
    WHERE name IN ('expires_at', 'retries', 'cancel_cause', 'cancelled_by', 'keep_after_cancel',
                   'key', 'tenant', 'never_ahead', 'entries', 'start_by', 'latest_due', 'caller',
                   'has_follow_up', 'has_mailbox', 'sent_count')
);
-- Apart, because it would not compile if the columns had not been renamed.
INSERT OR ROLLBACK INTO winddown_migration (whole)
SELECT NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE tenant IS NOT NULL) AND NOT EXISTS (
    SELECT 1 FROM winddown_long_args CROSS JOIN winddown_jobs j ON seq = job WHERE j.args = ''
);

DROP TABLE winddown_migration;
