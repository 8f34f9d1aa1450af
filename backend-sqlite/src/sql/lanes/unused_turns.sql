SELECT queue FROM winddown_turns t
WHERE NOT EXISTS (SELECT 1 FROM winddown_lanes INDEXED BY winddown_tenant_lanes WHERE queue = t.queue)
LIMIT ?1
