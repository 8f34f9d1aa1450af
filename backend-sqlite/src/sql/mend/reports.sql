UPDATE winddown_messages INDEXED BY winddown_positions
SET reporter = iif(length(reporter) = 16, reporter, zeroblob(16)),
    state = iif(state IN ('completed', 'cancelled'), state, 'failed')
WHERE job = ?1 AND (reporter IS NOT NULL OR state IS NOT NULL)
