SELECT turn, seq, tenant FROM winddown_lanes INDEXED BY winddown_open
WHERE queue = ?1 AND kind = ?2 AND priority = ?3 AND opens_at IS NULL
ORDER BY turn, seq
