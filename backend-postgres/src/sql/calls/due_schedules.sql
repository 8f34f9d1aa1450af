SELECT name, timing, template, next_at FROM {schema}.schedules
WHERE next_at BETWEEN $1 AND $3 AND (next_at > $1 OR $2::text IS NULL OR name > $2)
ORDER BY next_at, name LIMIT $4
