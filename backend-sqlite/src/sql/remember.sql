REPLACE INTO winddown_removed (id, expires_at)
SELECT id, min(created_at, ?3) + ?4 FROM winddown_jobs
WHERE seq BETWEEN ?1 AND ?2 AND created_at > ?3 - ?4
