SELECT queue,
    CASE WHEN state = 'scheduled' AND due_at <= (SELECT {schema}.now_ms())
        THEN 'ready' ELSE state END,
    count(*)
FROM {schema}.jobs GROUP BY 1, 2
