-- The lanes whose time has come, or is after ?3 since the clock has been set back.
SELECT seq FROM winddown_lanes INDEXED BY winddown_closed WHERE queue = ?1 AND opens_at <= ?2
UNION ALL
SELECT seq FROM winddown_lanes INDEXED BY winddown_closed
WHERE queue = ?1 AND opens_at > ?3 AND opens_at < 9223372036854775807
LIMIT ?4
