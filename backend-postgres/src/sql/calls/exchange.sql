SELECT * FROM {schema}.exchange(
    settlements => {settlements},
    checkpoints => ARRAY(
        SELECT ROW(given.*)::{schema}.checkpoint
        FROM unnest($14::uuid[], $15::uuid[], $16::bigint[], $17::text[], $18::boolean[]) AS given
    ),
    queues => $19, limits => $20, aheads => $21,
    starts => ARRAY(
        SELECT (unnest($22::smallint[]), unnest($23::bigint[]), unnest($24::uuid[]))::{schema}.place
    ),
    kinds => $25, take_suspect => $26, worker_id => $27, exchange_number => $28,
    exchanged => $29, settled => $30
)
