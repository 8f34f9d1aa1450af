ALTER TABLE winddown_jobs ADD COLUMN entries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE winddown_jobs ADD COLUMN start_by INTEGER;
ALTER TABLE winddown_jobs ADD COLUMN latest_due INTEGER;
ALTER TABLE winddown_jobs ADD COLUMN caller BLOB;
ALTER TABLE winddown_jobs ADD COLUMN has_follow_up INTEGER NOT NULL DEFAULT 0;
ALTER TABLE winddown_jobs ADD COLUMN has_mailbox INTEGER NOT NULL DEFAULT 0;
ALTER TABLE winddown_jobs ADD COLUMN sent_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE winddown_releases ADD COLUMN caller BLOB;
ALTER TABLE winddown_queues ADD COLUMN tenant_concurrency INTEGER;
ALTER TABLE winddown_queues ADD COLUMN tenant_rate_jobs INTEGER;
ALTER TABLE winddown_queues ADD COLUMN tenant_rate_period INTEGER;
ALTER TABLE winddown_queues ADD COLUMN weight INTEGER;
ALTER TABLE winddown_queues ADD COLUMN held_until INTEGER;
ALTER TABLE winddown_workers ADD COLUMN renewed_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE winddown_workers ADD COLUMN stop_at INTEGER;
ALTER TABLE winddown_workers ADD COLUMN quiet INTEGER NOT NULL DEFAULT 0;
ALTER TABLE winddown_workers ADD COLUMN quiet_requests INTEGER NOT NULL DEFAULT 0;

DROP TRIGGER winddown_forget_args;
DROP INDEX winddown_cancelling;

ALTER TABLE winddown_jobs RENAME COLUMN prune_at TO expires_at;
ALTER TABLE winddown_jobs RENAME COLUMN round TO retries;
ALTER TABLE winddown_jobs RENAME COLUMN cause TO cancel_cause;
ALTER TABLE winddown_jobs RENAME COLUMN cause_job TO cancelled_by;
ALTER TABLE winddown_jobs RENAME COLUMN cancel_keep TO keep_after_cancel;
ALTER TABLE winddown_jobs RENAME COLUMN parent_keep TO keep_after_parent;
ALTER TABLE winddown_jobs RENAME COLUMN key_name TO key;
ALTER TABLE winddown_long_args RENAME COLUMN seq TO job;
ALTER TABLE winddown_workers RENAME COLUMN lease_ms TO lease;
ALTER TABLE winddown_dependencies RENAME COLUMN round TO retries;
ALTER TABLE winddown_releases RENAME TO winddown_unblocks;
ALTER TABLE winddown_unblocks RENAME COLUMN key_name TO key;
ALTER TABLE winddown_unblocks RENAME COLUMN round TO retries;
ALTER TABLE winddown_queues RENAME TO winddown_queue_settings;
ALTER TABLE winddown_queue_settings RENAME COLUMN rate_ms TO rate_period;
ALTER TABLE winddown_queue_settings RENAME COLUMN claimed TO claims;
ALTER TABLE winddown_claims RENAME TO winddown_recent_claims;
ALTER TABLE winddown_recent_claims RENAME COLUMN claimed_at TO expires_at;
ALTER TABLE winddown_recent_claims RENAME COLUMN jobs TO claims;

-- For a moment it has a name that nothing else can have, which shows what uses it.
ALTER TABLE winddown_jobs RENAME COLUMN checkpoint TO winddown_old_checkpoint;

-- What the application has in the file that would not work as shown.
CREATE TABLE winddown_obstacles AS
SELECT printf('the %s "%w" uses the column checkpoint, which moves to winddown_journal', type, name)
    AS reason
FROM sqlite_schema
WHERE name <> 'winddown_jobs' AND instr(sql, 'winddown_old_checkpoint')
UNION ALL
SELECT printf('the %s "%w" is on winddown_throughput, which is made again', type, name)
FROM sqlite_schema
WHERE lower(tbl_name) = 'winddown_throughput' AND type IN ('index', 'trigger')
UNION ALL
SELECT printf('the view "%w" would lose its column %s, unless you name that with AS', owner, name)
FROM winddown_view_columns shown
WHERE shown.name NOT IN (SELECT c.name FROM pragma_table_info(shown.owner) c);

-- To drop a column, SQLite rewrites every row in one statement. So this one is emptied and used again.
ALTER TABLE winddown_jobs RENAME COLUMN winddown_old_checkpoint TO tenant;
