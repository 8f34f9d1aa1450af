SELECT dependant FROM winddown_dependencies INDEXED BY winddown_dependants
WHERE parent = ?1 AND retries = ?2 AND dependant >= ?3
ORDER BY dependant
LIMIT 1
