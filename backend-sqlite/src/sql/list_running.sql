SELECT id FROM winddown_jobs INDEXED BY winddown_held WHERE worker IS NOT NULL LIMIT ?1
