DELETE FROM winddown_jobs
WHERE seq IN (
    SELECT seq FROM winddown_jobs INDEXED BY winddown_final
    WHERE prune_at <= ?1
    ORDER BY prune_at
    LIMIT ?2
)
