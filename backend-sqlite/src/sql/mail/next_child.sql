SELECT child FROM winddown_children INDEXED BY winddown_callers
WHERE caller = ?1 AND retries = ?2 AND child >= ?3
ORDER BY child
LIMIT 1
