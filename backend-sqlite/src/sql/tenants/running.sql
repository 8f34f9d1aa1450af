SELECT tenant FROM winddown_jobs INDEXED BY winddown_held
WHERE worker IN (SELECT id FROM winddown_workers) AND worker IS NOT NULL AND queue = ?1
  AND tenant >= ?2
ORDER BY +tenant
