SELECT queue, {schema}.state_at(state, due_at, (SELECT {schema}.now_ms())), count(*)
FROM {schema}.jobs WHERE cardinality($1::text[]) = 0 OR queue IN (SELECT unnest($1)) GROUP BY 1, 2
