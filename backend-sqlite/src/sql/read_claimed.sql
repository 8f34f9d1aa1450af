-- Jobs that were claimed at the time ?3, or are about to be.
SELECT attempts, interruptions, crashes, crash_streak, id,
       iif(state = 'running', coalesce(claimed_at, ?3), ?3), kind, options, history, queue,
       iif(args = '"winddown_long_args"',
           (SELECT args FROM winddown_long_args WHERE job = j.seq), args) AS arguments,
       seq, entries, never_ahead, length(id) = 16
FROM winddown_jobs j
WHERE seq BETWEEN ?1 AND ?2
ORDER BY seq
