
SET search_path = {schema}, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_tidscan = on
SET enable_hashjoin = off SET enable_mergejoin = off
