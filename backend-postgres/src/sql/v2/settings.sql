-- A queue's statistics are nearly always wrong, so the functions leave the planner no choice:
--
-- 1. These settings rule out sequential and bitmap scans, hash and merge joins, and parallel plans.
-- 2. Each statement on jobs can use one index only. A condition that would let it use another is
--    hidden in coalesce().
-- 3. A list of values for a later column of an index is joined with LATERAL. As ANY, the planner may
--    make it a filter.
-- 4. Rows are locked first, and then changed by ctid, which the lock keeps still.
--
-- A function that only other functions call may go without them, since setting them takes some
-- microseconds at each call. It cannot then declare a variable of one of the schema's types.

SET search_path = {schema}, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_tidscan = on
SET enable_hashjoin = off SET enable_mergejoin = off SET max_parallel_workers_per_gather = 0
