SELECT * FROM {schema}.settle_apart({settlements}, $14, $15, $16, $17, $18, $19)
