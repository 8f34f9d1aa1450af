SELECT number, position FROM winddown_messages INDEXED BY winddown_positions
WHERE job = ?1 AND name = ?2 AND position > ?3
ORDER BY position
LIMIT 1
