-- The arguments are read only if a digest may be made of them.
SELECT keep_replaced, uniqueness, kind, coalesce(tenant, ''),
       CASE WHEN instr(uniqueness, 'true')
       THEN iif(args = '"winddown_long_args"',
                (SELECT args FROM winddown_long_args WHERE job = j.seq), args) END
FROM winddown_inbox INDEXED BY sqlite_autoindex_winddown_inbox_1
CROSS JOIN winddown_jobs j INDEXED BY sqlite_autoindex_winddown_jobs_1 ON id = job
WHERE job = ?1
