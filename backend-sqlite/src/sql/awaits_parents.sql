SELECT 1 FROM winddown_dependencies INDEXED BY winddown_awaited
WHERE dependant = ?1 AND retries IS NOT NULL
