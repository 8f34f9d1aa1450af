-- The parents that nothing needs once this dependant's dependencies have gone.
UPDATE winddown_jobs AS j INDEXED BY sqlite_autoindex_winddown_jobs_1 SET pinned = 0
WHERE id IN (SELECT parent FROM winddown_dependencies WHERE dependant = ?1) AND pinned
  AND NOT EXISTS (SELECT 1 FROM winddown_dependencies INDEXED BY winddown_dependants
                  WHERE parent = j.id AND dependant <> ?1)
  AND NOT (state = 'completed' AND EXISTS (SELECT 1 FROM winddown_pins INDEXED BY winddown_pinned
                                           WHERE parent = j.id))
