ARRAY(
    SELECT (
        id, queue, kind, args, options, priority, due_time, delay,
        unique_key, unique_window, keep_replaced, key, key_limit, parents::uuid[], keep_after_parent
    )::{schema}.new_job
    FROM unnest(
        $1::uuid[], $2::text[], $3::text[], $4::text[], $5::text[], $6::smallint[], $7::bigint[],
        $8::bigint[], $9::text[], $10::bigint[], $11::bigint[], $12::text[], $13::bigint[],
        $14::text[], $15::bigint[]
    ) AS given (
        id, queue, kind, args, options, priority, due_time, delay,
        unique_key, unique_window, keep_replaced, key, key_limit, parents, keep_after_parent
    )
)
