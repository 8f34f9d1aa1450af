SELECT name, timing, template, next_at FROM {schema}.schedules
WHERE next_at <= $1 ORDER BY next_at, name LIMIT $2
