REPLACE INTO winddown_follow_ups (job, queue, kind, priority, never_ahead, options, args)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
