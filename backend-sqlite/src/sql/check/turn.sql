-- A claim takes a lane 11 rounds ahead of the present at most.
SELECT seq, NULL, coalesce(turn - (
           SELECT present FROM winddown_turns WHERE queue = l.queue AND priority = l.priority
       ) > 100 * 1048576, true)
FROM winddown_lanes l INDEXED BY winddown_all_lanes
WHERE seq >= coalesce(?1, -1 << 63)
ORDER BY seq
