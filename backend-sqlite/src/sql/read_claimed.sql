SELECT attempts, interruptions, crashes, crash_streak, id, claimed_at, kind, options, history,
       queue,
       coalesce(iif(args = '"winddown_long_args"',
                    (SELECT args FROM winddown_long_args WHERE job = j.seq), NULL), args),
       iif(entries > 0, seq, NULL)
FROM winddown_jobs j
WHERE seq BETWEEN ?1 AND ?2
ORDER BY seq
