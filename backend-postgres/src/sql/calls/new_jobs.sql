ARRAY(
    SELECT (
        id, queue, kind, args, options, priority, due_time, delay, never_ahead,
        unique_key, unique_window, keep_replaced, key, key_limit, parents::uuid[], keep_after_parent,
        tenant, start_time, start_span, max_wait,
        caller, report_name, keep_after_caller, follow_up_queue, follow_up_kind, follow_up_args, follow_up_options,
        follow_up_priority, follow_up_never_ahead
    )::{schema}.given_job
    FROM unnest(
        $1::uuid[], $2::text[], $3::text[], $4::text[], $5::text[], $6::smallint[], $7::bigint[],
        $8::bigint[], $9::boolean[], $10::text[], $11::bigint[], $12::bigint[], $13::text[],
        $14::bigint[], $15::bigint[], $16::bigint[], $17::text[], $18::bigint[], $19::text[],
        $20::bigint[], $21::uuid[], $22::text[], $23::bigint[], $24::text[], $25::text[], $26::text[],
        $27::text[], $28::smallint[], $29::boolean[]
    ) AS given (
        id, queue, kind, args, options, priority, due_time, delay, never_ahead, tenant, start_time,
        start_span, unique_key, unique_window, keep_replaced, max_wait, key, key_limit, parents,
        keep_after_parent,
        caller, report_name, keep_after_caller, follow_up_queue, follow_up_kind, follow_up_args, follow_up_options,
        follow_up_priority, follow_up_never_ahead
    )
)
