-- Of the jobs that are next to be pruned, sets aside those that a dependant still needs.
UPDATE winddown_jobs AS j SET pinned = 1
WHERE EXISTS (SELECT 1 FROM winddown_dependencies WHERE parent = j.id) AND seq IN (
    SELECT seq FROM winddown_jobs INDEXED BY winddown_final
    WHERE prune_at <= ?1 AND NOT pinned
    ORDER BY prune_at, seq
    LIMIT ?2
)
