-- The jobs from an id on. With each, its `seq` if this token holds it and its end frees nothing.
SELECT id, CASE WHEN worker = ?2 AND exchange = ?3 AND keep_after_cancel IS NULL
    AND unique_key IS NULL AND key IS NULL AND parents IS NULL
    AND caller IS NULL AND NOT has_follow_up AND NOT has_mailbox
    -- SQLite looks into each table once, and for each job only if it is not empty.
    AND (NOT EXISTS (SELECT 1 FROM winddown_dependencies)
        OR NOT EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
                       WHERE parent = j.id))
    AND (NOT EXISTS (SELECT 1 FROM winddown_queue_settings INDEXED BY winddown_capped
                     WHERE concurrency IS NOT NULL OR tenant_concurrency IS NOT NULL)
        OR NOT EXISTS (SELECT 1 FROM winddown_queue_settings
                       WHERE name = j.queue
                         AND (concurrency IS NOT NULL OR tenant_concurrency IS NOT NULL))
           AND NOT EXISTS (SELECT 1 FROM winddown_queue_settings
                           WHERE name = j.queue || char(10) || coalesce(j.tenant, '')
                             AND concurrency IS NOT NULL))
    THEN seq END
FROM winddown_jobs j
WHERE id >= ?1
ORDER BY id
