SELECT queue, kind, priority, never_ahead, options, args FROM winddown_follow_ups
WHERE job = ?1 AND priority BETWEEN -1000 AND 1000
