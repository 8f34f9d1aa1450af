SELECT 1 FROM winddown_jobs INDEXED BY winddown_ready WHERE state = 'ready' AND queue = ?1
