SELECT seq FROM winddown_lanes INDEXED BY winddown_tenant_lanes
WHERE (queue, tenant, priority, kind)
    = (SELECT queue, tenant, priority, kind FROM winddown_jobs WHERE seq = ?1)
