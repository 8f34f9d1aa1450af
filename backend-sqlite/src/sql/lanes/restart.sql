UPDATE winddown_lanes INDEXED BY winddown_tenant_lanes SET turn = 0
WHERE queue = ?1 AND +priority = ?2
