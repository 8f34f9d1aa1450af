SELECT queue, {schema}.state_at(state, due_at, (SELECT {schema}.now_ms())), count(*)
FROM {schema}.jobs GROUP BY 1, 2
