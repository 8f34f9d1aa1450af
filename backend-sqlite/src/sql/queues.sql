-- The queues from ?2 to ?3. Hops through each index from one run of rising due times to the next,
-- reading only their first jobs, so that the length of a backlog costs nothing.
WITH RECURSIVE ready (id) AS (
    SELECT (SELECT id FROM winddown_jobs INDEXED BY winddown_ready
            WHERE state = 'ready' AND queue BETWEEN ?2 AND ?3
            ORDER BY queue, kind, suspect, tenant, priority DESC, due_at LIMIT 1)
    UNION ALL
    SELECT coalesce(
        (SELECT id FROM winddown_jobs INDEXED BY winddown_ready
         WHERE state = 'ready' AND queue = j.queue AND kind = j.kind AND suspect = j.suspect
           AND tenant IS j.tenant AND priority < j.priority
         ORDER BY priority DESC, due_at LIMIT 1),
        (SELECT id FROM winddown_jobs INDEXED BY winddown_ready
         WHERE state = 'ready' AND queue = j.queue AND kind = j.kind AND suspect = j.suspect
           AND tenant > coalesce(j.tenant, '')
         ORDER BY tenant, priority DESC, due_at LIMIT 1),
        (SELECT id FROM winddown_jobs INDEXED BY winddown_ready
         WHERE state = 'ready' AND queue = j.queue AND kind = j.kind AND suspect > j.suspect
         ORDER BY suspect, tenant, priority DESC, due_at LIMIT 1),
        (SELECT id FROM winddown_jobs INDEXED BY winddown_ready
         WHERE state = 'ready' AND queue = j.queue AND kind > j.kind
         ORDER BY kind, suspect, tenant, priority DESC, due_at LIMIT 1),
        (SELECT id FROM winddown_jobs INDEXED BY winddown_ready
         WHERE state = 'ready' AND queue > j.queue AND queue <= ?3
         ORDER BY queue, kind, suspect, tenant, priority DESC, due_at LIMIT 1)
    )
    FROM ready CROSS JOIN winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1 USING (id)
), scheduled (id) AS (
    SELECT (SELECT id FROM winddown_jobs INDEXED BY winddown_scheduled
            WHERE state = 'scheduled' AND queue BETWEEN ?2 AND ?3
            ORDER BY queue, due_at LIMIT 1)
    UNION ALL
    SELECT (SELECT id FROM winddown_jobs INDEXED BY winddown_scheduled
            WHERE state = 'scheduled' AND queue > j.queue AND queue <= ?3
            ORDER BY queue, due_at LIMIT 1)
    FROM scheduled CROSS JOIN winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1 USING (id)
), named (name, due_at) AS (
    SELECT queue, due_at
    FROM ready CROSS JOIN winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1 USING (id)
    UNION ALL
    SELECT queue, due_at
    FROM scheduled CROSS JOIN winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1 USING (id)
    WHERE due_at <= ?1
    UNION ALL
    SELECT name, NULL FROM winddown_queue_settings
    WHERE name BETWEEN ?2 AND ?3 AND NOT instr(name, char(10))
)
SELECT name, coalesce(paused, 0), concurrency, rate_jobs, rate_period, tenant_concurrency,
       tenant_rate_jobs, tenant_rate_period, min(due_at)
FROM named LEFT JOIN winddown_queue_settings USING (name)
GROUP BY name
