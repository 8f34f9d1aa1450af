-- Migrates the jobs in a range of the table's pages. A row that it changes may land in a later
-- range, where it is left as it is.
CREATE PROCEDURE {schema}.migrate_pages(first_page bigint, end_page bigint)
LANGUAGE plpgsql {settings} AS $$
DECLARE
    low tid := format('(%s,0)', first_page);
    high tid := format('(%s,0)', end_page);
    -- The options by which one crash fails a job. JSON that may be damaged is not parsed.
    fragile CONSTANT text := '"at_most_once":true|"max_crashes":[01][,}]';
BEGIN
    INSERT INTO journal SELECT id, 1, checkpoint FROM jobs
    WHERE ctid >= low AND ctid < high AND checkpoint IS NOT NULL;

    -- A completed job never changes its state again.
    INSERT INTO long_args SELECT id, args FROM jobs
    WHERE ctid >= low AND ctid < high AND state <> 'completed' AND must_move(args);

    INSERT INTO pins (parent, dependant, ended)
    SELECT parent, id, true FROM jobs, unnest(parents) AS parent
    WHERE ctid >= low AND ctid < high AND coalesce(state IN ('failed', 'cancelled'), false)
        AND parent IS NOT NULL
    ON CONFLICT DO NOTHING;

    UPDATE jobs SET checkpoint = NULL,
        entries = CASE WHEN checkpoint IS NOT NULL THEN 1 ELSE entries END,
        args = CASE WHEN state <> 'completed' AND must_move(args) THEN 'null' ELSE args END,
        args_bytes = CASE WHEN state <> 'completed' AND must_move(args)
            THEN octet_length(args) ELSE args_bytes END,
        never_ahead = CASE WHEN state <> 'completed' AND options ~ fragile THEN true END
    WHERE ctid >= low AND ctid < high AND (
        checkpoint IS NOT NULL
        OR state <> 'completed' AND (must_move(args) OR never_ahead IS NULL AND options ~ fragile)
    );
END $$;
