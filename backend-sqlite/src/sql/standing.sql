SELECT seq, state, due_at, worker, exchange, round, cancel_keep, parent_keep, unique_key,
       key_name, key_limit, place IS NOT NULL, parents IS NOT NULL,
       EXISTS (SELECT 1 FROM winddown_dependencies WHERE parent = j.id AND round = j.round),
       EXISTS (SELECT 1 FROM winddown_queues WHERE name = j.queue AND concurrency IS NOT NULL)
FROM winddown_jobs j
WHERE id = ?1
