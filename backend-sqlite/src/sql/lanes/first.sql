SELECT ~priority, turn FROM winddown_lanes INDEXED BY winddown_open
WHERE queue = ?1 AND kind = ?2 AND opens_at IS NULL
ORDER BY priority DESC, turn
