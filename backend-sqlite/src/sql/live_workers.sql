SELECT id, name, lease, queues, kinds, details, joined_at, stop_requested,
       (SELECT count(*) FROM winddown_jobs INDEXED BY winddown_held WHERE worker = w.id),
       stop_at, quiet, quiet_requests
FROM winddown_workers w
WHERE NOT gone AND length(id) = 16
