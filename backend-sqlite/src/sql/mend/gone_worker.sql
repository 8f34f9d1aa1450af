INSERT OR IGNORE INTO winddown_workers
    (id, name, lease, gone, stopping, joined_at, queues, kinds, details)
SELECT worker, '', 0, 1, 1, coalesce(claimed_at, 0), '', '', '{}' FROM winddown_jobs WHERE id = ?1
