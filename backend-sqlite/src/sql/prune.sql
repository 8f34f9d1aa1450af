DELETE FROM winddown_jobs INDEXED BY winddown_final
WHERE expires_at = ?1 AND seq BETWEEN ?2 AND ?3 AND NOT pinned
