INSERT INTO winddown_add_lane
SELECT queue, tenant, priority, kind FROM winddown_jobs WHERE seq = ?1 AND tenant IS NOT NULL
