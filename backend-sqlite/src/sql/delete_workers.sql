DELETE FROM winddown_workers AS w
WHERE gone AND (?1 IS NULL OR id = ?1)
  AND NOT EXISTS (SELECT 1 FROM winddown_jobs INDEXED BY winddown_held WHERE worker = w.id)
RETURNING id
