SELECT seq, NULL, opens_at = 9223372036854775807 AND NOT EXISTS (
           SELECT 1 FROM winddown_queue_settings
           WHERE name = l.queue || char(10) || l.tenant AND paused
       )
FROM winddown_lanes l INDEXED BY winddown_all_lanes
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
