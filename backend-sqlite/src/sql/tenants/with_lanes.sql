SELECT tenant FROM winddown_lanes INDEXED BY winddown_tenant_lanes
WHERE queue = ?1 AND tenant >= ?2 AND tenant <> ''
ORDER BY tenant
