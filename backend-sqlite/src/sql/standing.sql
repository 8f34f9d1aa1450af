SELECT seq, state, due_at, worker, coalesce(exchange, 0), retries, keep_after_cancel,
       keep_after_parent, unique_key, key, key_limit, place IS NOT NULL, parents IS NOT NULL,
       EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
               WHERE parent = j.id AND retries = j.retries),
       EXISTS (SELECT 1 FROM winddown_queue_settings WHERE name = j.queue AND concurrency NOTNULL),
       state = 'running' AND cancelled_by IS NOT NULL, expires_at IS NULL,
       max(0, min(entries, 1 << 32)) + coalesce(length(parents), 0) / 16, created_at
FROM winddown_jobs j
WHERE id = ?1
