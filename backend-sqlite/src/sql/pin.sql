-- Of the jobs that are next to be pruned, sets aside those that a dependant still needs.
UPDATE winddown_jobs AS j SET pinned = 1
WHERE seq IN (
    SELECT seq FROM winddown_jobs INDEXED BY winddown_final
    WHERE expires_at <= ?1 AND NOT pinned
    ORDER BY expires_at, seq
    -- If no job has a parent, none is looked at.
    LIMIT iif(
        EXISTS (SELECT 1 FROM winddown_dependencies) OR EXISTS (SELECT 1 FROM winddown_pins), ?2, 0
    )
) AND (
    EXISTS (SELECT 1 FROM winddown_dependencies WHERE parent = j.id)
    OR state = 'completed' AND EXISTS (SELECT 1 FROM winddown_pins WHERE parent = j.id)
)
