-- What plpgsql_check finds in the functions of the schema `winddown`. scripts/lint runs this.
CREATE EXTENSION plpgsql_check;
-- A function with no settings of its own runs under those of its caller.
SET search_path = winddown, public;

SELECT concat_ws(': ', proname, 'line ' || found.lineno, found.level, found.message, found.detail)
FROM pg_proc, plpgsql_check_function_tb(
    oid, fatal_errors => false,
    relid => coalesce((SELECT tgrelid FROM pg_trigger WHERE tgfoid = pg_proc.oid), 0)
) AS found
WHERE pronamespace = 'winddown'::regnamespace
    AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
    -- These only raise an error, and so set no result.
    AND prosrc <> 'BEGIN PERFORM refuse(); END'
    -- It takes the '{}' that an array is declared with for text.
    AND NOT (found.level = 'warning' AND coalesce(found.detail, '') LIKE 'cast "text" value to "%[]" type')
    -- It dislikes a row among other OUT values.
    AND (proname, found.message) <> ('list_jobs', 'composite OUT variable "job" is not single argument');
