SELECT sum(iif(
    args = '', coalesce((SELECT octet_length(args) FROM winddown_long_args WHERE seq = j.seq), 0),
    octet_length(args)
))
FROM winddown_jobs j
WHERE seq BETWEEN ?1 AND ?2
