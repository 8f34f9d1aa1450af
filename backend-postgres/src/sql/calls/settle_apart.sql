SELECT * FROM {schema}.settle_apart($14, $15, {settlements}, $16, $17, $18, $19)
