-- The size of these jobs' arguments, and whether one of them is never claimed ahead.
SELECT sum(coalesce(
           iif(args = '"winddown_long_args"',
               (SELECT octet_length(args) FROM winddown_long_args WHERE job = j.seq), NULL),
           octet_length(args)
       )),
       max(never_ahead)
FROM winddown_jobs j
WHERE seq BETWEEN ?1 AND ?2
