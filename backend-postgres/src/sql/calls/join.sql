WITH joined AS (
    INSERT INTO {schema}.workers (
        id, name, queues, kinds, details, lease, joined_at, expires_at, format
    )
    SELECT $1, $2, $3, $4, $5, $6, present, present + $6, $7 FROM {schema}.now_ms() AS present
    ON CONFLICT (id) DO NOTHING RETURNING id
), fenced AS (
    INSERT INTO {schema}.exchanges (worker) SELECT id FROM joined
)
INSERT INTO {schema}.settlings (worker) SELECT id FROM joined
