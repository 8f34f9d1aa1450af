SELECT attempts, interruptions, crashes, crash_streak, id, worker, exchange, claimed_at, kind,
       options, history, queue, args, checkpoint
FROM winddown_jobs
WHERE seq = ?1
