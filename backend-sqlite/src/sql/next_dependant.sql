SELECT dependant FROM winddown_dependencies INDEXED BY winddown_dependants
WHERE parent = ?1 AND round = ?2
ORDER BY dependant
LIMIT 1
