DELETE FROM winddown_jobs
WHERE seq IN (
    SELECT seq FROM winddown_jobs INDEXED BY winddown_final
    WHERE prune_at <= ?1 AND NOT pinned
    ORDER BY prune_at, seq
    LIMIT ?2
)
