UPDATE winddown_jobs SET state = 'ready', due_at = min(due_at, ?2)
WHERE id = ?1 AND (state = 'scheduled' OR state = 'ready') AND worker IS NULL AND EXISTS (
    SELECT 1 FROM winddown_marks m
    WHERE job = ?1 AND (SELECT max(position) FROM winddown_messages INDEXED BY winddown_positions
                        WHERE job = ?1 AND name = m.name) > m.count
)
RETURNING seq, tenant IS NOT NULL
