-- Of a final job. Its `pinned` column does not tell, since only pruning sets that.
SELECT 1 FROM winddown_jobs j
WHERE seq = ?1 AND (
    EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
            WHERE parent = j.id)
    OR state = 'completed' AND EXISTS (SELECT 1 FROM winddown_pins INDEXED BY winddown_pinned
                                       WHERE parent = j.id)
)
