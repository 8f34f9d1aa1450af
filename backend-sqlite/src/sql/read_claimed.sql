SELECT attempts, interruptions, crashes, crash_streak, id, claimed_at, kind, options, history,
       queue,
       iif(args = '', (SELECT args FROM winddown_long_args WHERE seq = j.seq), args),
       checkpoint
FROM winddown_jobs j
WHERE seq BETWEEN ?1 AND ?2
ORDER BY seq
