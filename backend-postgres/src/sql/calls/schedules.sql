SELECT name, timing, template, next_at FROM {schema}.schedules
WHERE name > coalesce($1, '') ORDER BY name LIMIT $2
