SELECT id FROM winddown_jobs INDEXED BY winddown_by_tenant
WHERE id < ?1 AND tenant = ?3 AND length(id) = 16
ORDER BY id DESC
LIMIT ?2
