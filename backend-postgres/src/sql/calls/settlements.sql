ARRAY(SELECT (
    unnest($1::uuid[]), unnest($2::uuid[]), unnest($3::bigint[]), unnest($4::text[]),
    unnest($5::bigint[]), unnest($6::bigint[]), unnest($7::text[]), unnest($8::integer[]),
    unnest($9::integer[]), unnest($10::integer[]), unnest($11::integer[]), unnest($12::boolean[]),
    unnest($13::text[])
)::{schema}.settlement)
