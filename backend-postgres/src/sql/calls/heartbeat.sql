WITH renewed AS (
    UPDATE {schema}.workers
    SET expires_at = greatest(expires_at, {schema}.now_ms() + $2), stopping = stopping OR $3
    WHERE id = $1 AND NOT gone RETURNING id
)
SELECT EXISTS (SELECT FROM renewed), {schema}.now_ms()
