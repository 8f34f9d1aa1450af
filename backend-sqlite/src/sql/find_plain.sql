-- The jobs from an id on. One has a `seq` here if this token holds it and its end frees nothing.
SELECT id, CASE WHEN worker = ?2 AND exchange = ?3 AND cancel_keep IS NULL
    AND unique_key IS NULL AND key_name IS NULL AND parents IS NULL
    -- SQLite looks into each table once, and for each job only if it is not empty.
    AND (NOT EXISTS (SELECT 1 FROM winddown_dependencies)
        OR NOT EXISTS (SELECT 1 FROM winddown_dependencies WHERE parent = j.id))
    AND (NOT EXISTS (SELECT 1 FROM winddown_queues)
        OR NOT EXISTS (SELECT 1 FROM winddown_queues WHERE name = j.queue AND concurrency NOTNULL))
    THEN seq END
FROM winddown_jobs j
WHERE id >= ?1
ORDER BY id
