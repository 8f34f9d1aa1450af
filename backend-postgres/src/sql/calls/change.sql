SELECT taken, changed, woken, {synchronous}
FROM {schema}.count_changeable($1) AS taken,
    {schema}.change_jobs(($1::uuid[])[:taken], $2, $3, $4, $5, $6, $7)
