WITH joined AS (
    INSERT INTO {schema}.workers (id, name, expires_at) VALUES ($1, $2, {schema}.now_ms() + $3)
    ON CONFLICT (id) DO NOTHING RETURNING id
)
INSERT INTO {schema}.exchanges (worker) SELECT id FROM joined
