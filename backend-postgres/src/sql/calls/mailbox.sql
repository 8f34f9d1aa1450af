SELECT *, coalesce($5 AND posted, false) AND {schema}.is_behind() AS behind
FROM {schema}.read_mailbox($1, $2, $3, $4)
