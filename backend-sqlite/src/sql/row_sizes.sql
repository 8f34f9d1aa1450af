-- The jobs from a `seq` on, each with the size of its texts.
SELECT seq,
       octet_length(args) + coalesce(octet_length(options), 0) + coalesce(octet_length(history), 0)
       + coalesce(octet_length(tenant), 0) + coalesce(octet_length(output), 0)
       + coalesce(length(parents), 0)
FROM winddown_jobs
WHERE seq >= ?1
ORDER BY seq
