SELECT name, first_due - {schema}.now_ms() FROM {schema}.queues_with_jobs($1)
