DELETE FROM {schema}.schedules WHERE name = $1 RETURNING {synchronous}
