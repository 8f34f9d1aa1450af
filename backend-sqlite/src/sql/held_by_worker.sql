SELECT attempts, interruptions, crashes, crash_streak, id, claimed_at, kind, options, history,
       worker, exchange
FROM winddown_jobs INDEXED BY winddown_held
WHERE worker = ?1 AND length(id) = 16
