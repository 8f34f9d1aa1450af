SELECT 1 FROM winddown_unique_keys INDEXED BY winddown_windows WHERE expires_at <= ?1
UNION ALL
SELECT 1 FROM winddown_removed INDEXED BY winddown_remembered WHERE expires_at <= ?1
UNION ALL
SELECT 1 FROM winddown_old_mailboxes
