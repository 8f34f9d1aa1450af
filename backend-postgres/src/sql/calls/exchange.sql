SELECT * FROM {schema}.exchange(
    settlements => {settlements},
    new_entries => ARRAY(
        SELECT ROW(given.*)::{schema}.entry FROM unnest(
            $14::uuid[], $15::uuid[], $16::bigint[], $17::text[], $18::boolean[], $19::boolean[]
        ) AS given
    ),
    queues => $20, limits => $21, aheads => $22,
    starts => ARRAY(
        SELECT (
            unnest($23::smallint[]), unnest($24::bigint[]), unnest($25::uuid[])
        )::{schema}.queue_position
    ),
    kinds => $26, take_suspect => $27, worker_id => $28, exchange_number => $29,
    most_bytes => $30, exchanged => $31, settled => $32
)
