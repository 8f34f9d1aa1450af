UPDATE winddown_jobs SET worker = zeroblob(16) WHERE id = ?1 AND length(worker) IS NOT 16
