DELETE FROM winddown_jobs
WHERE seq IN (
    SELECT seq FROM winddown_jobs INDEXED BY winddown_final
    WHERE expires_at <= ?1 AND NOT pinned
    ORDER BY expires_at, seq
    LIMIT ?2
)
