SELECT position FROM winddown_messages INDEXED BY winddown_positions
WHERE job = ?1 AND name = ?2
ORDER BY position DESC
LIMIT 1
