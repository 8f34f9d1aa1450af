SELECT 1 FROM winddown_jobs INDEXED BY winddown_final WHERE expires_at <= ?1 AND NOT pinned
UNION ALL
SELECT 1 FROM winddown_unique_keys INDEXED BY winddown_windows WHERE expires_at <= ?1
