INSERT INTO {schema}.descriptions (worker, details)
SELECT id, $2 FROM {schema}.workers WHERE id = $1 FOR KEY SHARE
ON CONFLICT (worker) DO UPDATE SET details = excluded.details
