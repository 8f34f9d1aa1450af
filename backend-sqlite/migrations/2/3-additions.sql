UPDATE winddown_migration SET obstacles = (SELECT count(*) FROM winddown_obstacles);

CREATE INDEX winddown_cancelling ON winddown_jobs (worker)
    WHERE keep_after_cancel IS NOT NULL AND (cancel_cause = 'requested' OR cancel_cause = 'caller');

CREATE INDEX winddown_long_jobs ON winddown_long_args (job);

CREATE TABLE winddown_journal (
    job    INTEGER NOT NULL,
    number INTEGER NOT NULL,
    entry  TEXT    NOT NULL,
    PRIMARY KEY (job, number)
) STRICT;

CREATE TABLE winddown_pins (
    dependant BLOB NOT NULL,
    parent    BLOB NOT NULL,
    PRIMARY KEY (dependant, parent)
) STRICT, WITHOUT ROWID;

CREATE INDEX winddown_pinned ON winddown_pins (parent);

CREATE TABLE winddown_removed (
    id         BLOB    NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX winddown_remembered ON winddown_removed (expires_at);

CREATE TABLE winddown_inbox (
    seq           INTEGER PRIMARY KEY,
    job           BLOB    NOT NULL UNIQUE,
    keep_replaced INTEGER NOT NULL,
    problem       TEXT,
    uniqueness    TEXT
) STRICT;

CREATE INDEX winddown_arrivals ON winddown_inbox (seq) WHERE problem IS NULL;

CREATE INDEX winddown_capped ON winddown_queue_settings (name)
    WHERE concurrency IS NOT NULL OR tenant_concurrency IS NOT NULL;
CREATE INDEX winddown_holds ON winddown_queue_settings (held_until) WHERE held_until IS NOT NULL;
CREATE INDEX winddown_tenant_claims ON winddown_recent_claims (expires_at)
    WHERE instr(queue, char(10));

CREATE TABLE winddown_follow_ups (
    job         BLOB    NOT NULL PRIMARY KEY,
    queue       TEXT    NOT NULL,
    kind        TEXT    NOT NULL,
    priority    INTEGER NOT NULL,
    never_ahead INTEGER NOT NULL,
    options     TEXT,
    args        TEXT    NOT NULL
) STRICT;

CREATE TABLE winddown_messages (
    number       INTEGER PRIMARY KEY,
    job          BLOB    NOT NULL,
    name         TEXT    NOT NULL,
    position     INTEGER NOT NULL,
    arrived_at   INTEGER NOT NULL,
    key          TEXT,
    reporter     BLOB,
    state        TEXT,
    cancel_cause TEXT,
    cancelled_by BLOB,
    text         TEXT
) STRICT;

CREATE INDEX winddown_positions ON winddown_messages (job, name, position);
CREATE INDEX winddown_sent ON winddown_messages (job, name, key) WHERE key IS NOT NULL;
CREATE INDEX winddown_reports ON winddown_messages (job, reporter) WHERE reporter IS NOT NULL;

CREATE TABLE winddown_old_mailboxes (
    job BLOB NOT NULL PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE winddown_marks (
    job   BLOB    NOT NULL,
    name  TEXT    NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (job, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE winddown_children (
    child   BLOB NOT NULL PRIMARY KEY,
    caller  BLOB NOT NULL,
    name    TEXT NOT NULL,
    keep    INTEGER,
    retries INTEGER
) STRICT, WITHOUT ROWID;

CREATE INDEX winddown_callers ON winddown_children (caller, retries, child) WHERE retries IS NOT NULL;

CREATE TRIGGER winddown_forget_job AFTER DELETE ON winddown_jobs
WHEN old.args = '"winddown_long_args"' OR old.entries > 0 OR old.parents IS NOT NULL
  OR old.has_follow_up OR old.has_mailbox BEGIN
    DELETE FROM winddown_long_args WHERE job = old.seq;
    DELETE FROM winddown_journal WHERE unlikely(job = old.seq);
    DELETE FROM winddown_pins WHERE dependant = old.id;
    DELETE FROM winddown_follow_ups WHERE old.has_follow_up AND job = old.id;
    DELETE FROM winddown_marks WHERE old.has_mailbox AND job = old.id;
    INSERT INTO winddown_old_mailboxes SELECT old.id WHERE old.has_mailbox ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER winddown_unpin AFTER DELETE ON winddown_pins BEGIN
    UPDATE winddown_jobs SET pinned = 0
    WHERE id = old.parent AND pinned
      AND NOT EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
                      WHERE parent = old.parent)
      AND NOT EXISTS (SELECT 1 FROM winddown_pins INDEXED BY winddown_pinned
                      WHERE parent = old.parent);
END;

CREATE TABLE winddown_stops (
    number INTEGER PRIMARY KEY,
    text   TEXT NOT NULL
) STRICT;

-- A key cannot be altered. To rename the old table would take the application's views along.
CREATE TABLE winddown_old_throughput AS SELECT * FROM winddown_throughput;
DROP TABLE winddown_throughput;
CREATE TABLE winddown_throughput (
    minute      INTEGER NOT NULL,
    queue       TEXT    NOT NULL,
    kind        TEXT    NOT NULL,
    completed   INTEGER NOT NULL,
    failed      INTEGER NOT NULL,
    interrupted INTEGER NOT NULL,
    waited      INTEGER NOT NULL,
    ran         INTEGER NOT NULL,
    PRIMARY KEY (minute, queue, kind)
) STRICT, WITHOUT ROWID;
INSERT INTO winddown_throughput
SELECT minute, queue, '', completed, failed, interrupted, 0, 0 FROM winddown_old_throughput;
DROP TABLE winddown_old_throughput;

-- These would pin parents for good. Only a delete by plain SQL leaves them. A prune pins a parent again
-- if another job still needs it.
UPDATE winddown_jobs SET pinned = 0
WHERE pinned AND id IN (SELECT parent FROM winddown_dependencies
                        WHERE NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = dependant));
DELETE FROM winddown_dependencies
WHERE NOT EXISTS (SELECT 1 FROM winddown_jobs WHERE id = dependant);

-- A running job whose cancel was requested gives up its unique key.
DELETE FROM winddown_unique_keys
WHERE expires_at IS NULL AND (key, holder) IN (
    SELECT unique_key, id FROM winddown_jobs INDEXED BY winddown_cancelling
    WHERE keep_after_cancel IS NOT NULL AND cancel_cause = 'requested'
);

-- From the time of a claim to the time when it stops counting. The times pass through the negative
-- numbers, so that no row takes the key of one that has yet to move. CAST keeps them in range.
UPDATE OR REPLACE winddown_recent_claims SET expires_at = CAST(-expires_at - coalesce(
    (SELECT rate_period FROM winddown_queue_settings WHERE name = queue), 0
) AS INTEGER);
UPDATE OR REPLACE winddown_recent_claims SET expires_at = CAST(-expires_at AS INTEGER);
