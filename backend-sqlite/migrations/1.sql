-- Times are Unix milliseconds. Every name has a prefix, so that the file can be the application's.

CREATE TABLE winddown_meta (
    -- The last migration applied, and the oldest format whose releases may still use the file.
    -- Every write and heartbeat reads the second, so raising it shuts out running processes too.
    version       INTEGER NOT NULL,
    oldest_usable INTEGER NOT NULL,
    -- Rises when workers should look for jobs and the highest `seq` would not tell them so.
    wakes         INTEGER NOT NULL DEFAULT 0
) STRICT;

INSERT INTO winddown_meta (version, oldest_usable) VALUES (1, 1);

-- A worker's lease is not here but in its lock file, so that renewing it needs no write lock.
CREATE TABLE winddown_workers (
    id             BLOB    NOT NULL PRIMARY KEY,
    name           TEXT    NOT NULL,
    lease_ms       INTEGER NOT NULL,
    gone           INTEGER NOT NULL DEFAULT 0,
    -- Copied from the lock file when the worker is marked gone.
    stopping       INTEGER NOT NULL DEFAULT 0,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    -- Its last exchange, and the ids of the jobs whose writes that refused.
    exchange       INTEGER NOT NULL DEFAULT 0,
    stale          BLOB    NOT NULL DEFAULT x'',
    joined_at      INTEGER NOT NULL,
    -- Names, one to a line.
    queues         TEXT    NOT NULL,
    kinds          TEXT    NOT NULL,
    details        TEXT    NOT NULL
) STRICT, WITHOUT ROWID;

-- The defaults let plain SQL enqueue with only a kind and arguments. Long texts come last, so that
-- reading the other columns does not walk through them.
CREATE TABLE winddown_jobs (
    seq           INTEGER PRIMARY KEY,
    id            BLOB    NOT NULL UNIQUE DEFAULT (randomblob(16)) CHECK (length(id) = 16),
    queue         TEXT    NOT NULL DEFAULT 'default',
    kind          TEXT    NOT NULL,
    priority      INTEGER NOT NULL DEFAULT 0 CHECK (priority BETWEEN -1000 AND 1000),
    state         TEXT    NOT NULL DEFAULT 'scheduled',
    created_at    INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
    due_at        INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
    finished_at   INTEGER,
    prune_at      INTEGER,
    -- The token and the time of the claim, set only while the job is running.
    worker        BLOB,
    exchange      INTEGER,
    claimed_at    INTEGER,
    attempts      INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    crashes       INTEGER NOT NULL DEFAULT 0,
    crash_streak  INTEGER NOT NULL DEFAULT 0,
    suspect       INTEGER NOT NULL DEFAULT 0,
    -- How often it has been admitted again after it was final.
    round         INTEGER NOT NULL DEFAULT 0,
    -- Set while it is overdue for pruning, but has a dependant that is not final.
    pinned        INTEGER NOT NULL DEFAULT 0,
    -- Why it was or is to be cancelled: 'requested', 'replaced' or 'parent'; and by which job.
    cause         TEXT,
    cause_job     BLOB,
    -- How long to keep it: set while it runs and is to be cancelled; and if a parent may cancel it.
    cancel_keep   INTEGER,
    parent_keep   INTEGER,
    -- Its unique key, unless that has a window, and the job that it replaced.
    unique_key    TEXT,
    replaced      BLOB,
    -- Its key and, while it waits in that key's line, its place there.
    key_name      TEXT,
    key_limit     INTEGER,
    place         INTEGER,
    options       TEXT,
    history       TEXT,
    args          TEXT    NOT NULL,
    checkpoint    TEXT,
    output        TEXT,
    -- The ids that it was enqueued with, end to end.
    parents       BLOB
) STRICT;

-- SQLite writes a row afresh at each change, so long arguments are kept here, and are empty there.
CREATE TABLE winddown_long_args (
    seq  INTEGER PRIMARY KEY,
    args TEXT NOT NULL
) STRICT;

CREATE TRIGGER winddown_forget_args AFTER DELETE ON winddown_jobs WHEN old.args = '' BEGIN
    DELETE FROM winddown_long_args WHERE seq = old.seq;
END;

-- A plain job is in exactly one of these. A claim reads only the lines that its worker can take.
CREATE INDEX winddown_scheduled ON winddown_jobs (queue, due_at) WHERE state = 'scheduled';
CREATE INDEX winddown_ready ON winddown_jobs (queue, kind, suspect, priority DESC, due_at)
    WHERE state = 'ready';
CREATE INDEX winddown_held ON winddown_jobs (worker, queue) WHERE worker IS NOT NULL;
CREATE INDEX winddown_final ON winddown_jobs (prune_at) WHERE prune_at IS NOT NULL AND NOT pinned;

-- A plain job that completes is never in these.
CREATE INDEX winddown_line ON winddown_jobs (key_name, place) WHERE place IS NOT NULL;
CREATE INDEX winddown_cancelling ON winddown_jobs (worker) WHERE cancel_keep IS NOT NULL;
CREATE INDEX winddown_by_key ON winddown_jobs (key_name, id) WHERE key_name IS NOT NULL;
CREATE INDEX winddown_by_state ON winddown_jobs (state, id)
    WHERE state = 'waiting' OR state = 'failed' OR state = 'cancelled';

CREATE TABLE winddown_unique_keys (
    key        TEXT NOT NULL PRIMARY KEY,
    holder     BLOB NOT NULL,
    -- The end of its window, if it has one.
    expires_at INTEGER
) STRICT, WITHOUT ROWID;

CREATE INDEX winddown_windows ON winddown_unique_keys (expires_at) WHERE expires_at IS NOT NULL;

-- The keys that have jobs in progress.
CREATE TABLE winddown_keys (
    name        TEXT    NOT NULL PRIMARY KEY,
    in_progress INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- A row for each parent of each job that is not final.
CREATE TABLE winddown_dependencies (
    dependant BLOB NOT NULL,
    parent    BLOB NOT NULL,
    -- The parent's `round` whose end the dependant still waits for, if any.
    round     INTEGER,
    PRIMARY KEY (dependant, parent)
) STRICT, WITHOUT ROWID;

CREATE INDEX winddown_dependants ON winddown_dependencies (parent, round, dependant);
CREATE INDEX winddown_awaited ON winddown_dependencies (dependant) WHERE round IS NOT NULL;

-- The releases that a call had no steps left for: a key's line, or the dependants of a parent.
CREATE TABLE winddown_releases (
    seq       INTEGER PRIMARY KEY,
    key_name  TEXT UNIQUE,
    parent    BLOB,
    round     INTEGER,
    completed INTEGER
) STRICT;

-- The queues that have a setting.
CREATE TABLE winddown_queues (
    name        TEXT    NOT NULL PRIMARY KEY,
    paused      INTEGER NOT NULL DEFAULT 0,
    concurrency INTEGER,
    rate_jobs   INTEGER,
    rate_ms     INTEGER,
    -- The sum of its rows in `winddown_claims`.
    claimed     INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- The recent claims in each queue that has a rate.
CREATE TABLE winddown_claims (
    queue      TEXT    NOT NULL,
    claimed_at INTEGER NOT NULL,
    jobs       INTEGER NOT NULL,
    PRIMARY KEY (queue, claimed_at)
) STRICT, WITHOUT ROWID;

CREATE TABLE winddown_schedules (
    name     TEXT    NOT NULL PRIMARY KEY,
    next_at  INTEGER NOT NULL,
    timing   TEXT    NOT NULL,
    template TEXT    NOT NULL
) STRICT;

CREATE INDEX winddown_ticks ON winddown_schedules (next_at, name);

-- The runs that ended in each recent minute.
CREATE TABLE winddown_throughput (
    minute      INTEGER NOT NULL,
    queue       TEXT    NOT NULL,
    completed   INTEGER NOT NULL,
    failed      INTEGER NOT NULL,
    interrupted INTEGER NOT NULL,
    PRIMARY KEY (minute, queue)
) STRICT, WITHOUT ROWID;
