-- The tenants that have a hold that has ended, or claims that no longer count.
SELECT name FROM winddown_queue_settings INDEXED BY winddown_holds WHERE held_until <= ?1
UNION ALL
SELECT queue FROM winddown_recent_claims INDEXED BY winddown_tenant_claims
WHERE expires_at <= ?1 AND instr(queue, char(10))
LIMIT ?2
