-- No claim takes a lane 1,000 rounds ahead of the present.
SELECT seq, NULL, coalesce(turn - (
           SELECT present FROM winddown_turns WHERE queue = l.queue AND priority = l.priority
       ) > 1000 * 1048576, true)
FROM winddown_lanes l INDEXED BY winddown_all_lanes
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
