ARRAY(
    SELECT ROW(given.*)::{schema}.settlement FROM unnest(
        $1::uuid[], $2::uuid[], $3::bigint[], $4::text[], $5::bigint[], $6::bigint[], $7::text[],
        $8::integer[], $9::integer[], $10::integer[], $11::integer[], $12::boolean[], $13::text[]
    ) AS given
)
