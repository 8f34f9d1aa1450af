SELECT * FROM {schema}.exchange(
    settlements => {settlements},
    checkpoints => ARRAY(
        SELECT ROW(given.*)::{schema}.checkpoint
        FROM unnest($14::uuid[], $15::uuid[], $16::bigint[], $17::text[], $18::boolean[]) AS given
    ),
    queues => $19, limits => $20, kinds => $21, take_suspect => $22,
    worker_id => $23, exchange_number => $24
)
