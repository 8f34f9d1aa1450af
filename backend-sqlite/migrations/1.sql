-- Times are Unix milliseconds. Every name has a prefix, so that the file can be the application's.

CREATE TABLE winddown_meta (
    -- The last migration applied, and the oldest format whose releases may still use the file.
    format        INTEGER NOT NULL,
    oldest_format INTEGER NOT NULL,
    -- Rises when workers should look for jobs and the highest `seq` would not tell them so.
    wakes         INTEGER NOT NULL DEFAULT 0
) STRICT;

INSERT INTO winddown_meta (format, oldest_format) VALUES (1, 1);

-- A worker's lease is not here but in its lock file, so that renewing it needs no write lock.
CREATE TABLE winddown_workers (
    id       BLOB    NOT NULL PRIMARY KEY,
    name     TEXT    NOT NULL,
    lease_ms INTEGER NOT NULL,
    gone     INTEGER NOT NULL DEFAULT 0,
    -- Copied from the lock file when the worker is marked gone.
    stopping INTEGER NOT NULL DEFAULT 0,
    -- Its last exchange, and the ids of the jobs whose writes that refused.
    exchange INTEGER NOT NULL DEFAULT 0,
    stale    BLOB    NOT NULL DEFAULT x''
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
    options       TEXT,
    history       TEXT,
    args          TEXT    NOT NULL,
    checkpoint    TEXT,
    output        TEXT
) STRICT;

-- Each job is in exactly one of these. A claim reads only the lines that its worker can take.
CREATE INDEX winddown_scheduled ON winddown_jobs (queue, due_at) WHERE state = 'scheduled';
CREATE INDEX winddown_ready ON winddown_jobs (queue, kind, suspect, priority DESC, due_at)
    WHERE state = 'ready';
CREATE INDEX winddown_held ON winddown_jobs (worker) WHERE worker IS NOT NULL;
CREATE INDEX winddown_final ON winddown_jobs (prune_at) WHERE prune_at IS NOT NULL;
