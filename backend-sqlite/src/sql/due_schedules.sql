SELECT name, timing, template, next_at FROM winddown_schedules INDEXED BY winddown_ticks
WHERE next_at <= ?1 AND (next_at, name) > (?2, ?3)
ORDER BY next_at, name
