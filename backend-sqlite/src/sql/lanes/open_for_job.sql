UPDATE winddown_lanes INDEXED BY winddown_tenant_lanes SET opens_at = NULL
WHERE (queue, tenant) = (SELECT queue, coalesce(tenant, '') FROM winddown_jobs WHERE seq = ?1)
  AND opens_at < 9223372036854775807
