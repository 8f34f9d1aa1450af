UPDATE winddown_lanes INDEXED BY winddown_tenant_lanes SET opens_at = ?3
WHERE queue = ?1 AND tenant = ?2 AND opens_at IS NOT ?3
