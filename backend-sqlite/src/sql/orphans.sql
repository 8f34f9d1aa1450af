-- Of one gone worker, or of all. CROSS JOIN keeps the few workers as the outer loop.
SELECT j.attempts, j.interruptions, j.crashes, j.crash_streak, j.id, j.claimed_at, j.kind,
       j.options, j.history, j.worker, j.exchange, w.name, w.stopping,
       iif(w.renewed_at, w.renewed_at, w.joined_at), w.lease
FROM winddown_workers w
CROSS JOIN winddown_jobs j INDEXED BY winddown_held ON j.worker = w.id
WHERE w.gone AND (?1 IS NULL OR w.id = ?1) AND length(w.id) = 16 AND length(j.id) = 16
LIMIT ?2
