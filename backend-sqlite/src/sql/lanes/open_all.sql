UPDATE winddown_lanes INDEXED BY winddown_closed SET opens_at = NULL
WHERE queue = ?1 AND opens_at < 9223372036854775807
