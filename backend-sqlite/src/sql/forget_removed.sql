DELETE FROM winddown_removed
WHERE id IN (
    SELECT id FROM winddown_removed INDEXED BY winddown_remembered WHERE expires_at <= ?1 LIMIT ?2
)
