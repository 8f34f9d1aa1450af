DELETE FROM winddown_unique_keys
WHERE key IN (
    SELECT key FROM winddown_unique_keys INDEXED BY winddown_windows WHERE expires_at <= ?1 LIMIT ?2
)
