SELECT tenant FROM winddown_jobs INDEXED BY winddown_outside_lanes
WHERE queue = ?1 AND tenant IS NOT NULL
  AND (state = 'waiting' OR state = 'scheduled' OR state = 'ready' AND suspect)
ORDER BY tenant
