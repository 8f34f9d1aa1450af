-- A checkpoint becomes the only entry of the job's journal. Its column is already named `tenant`.
INSERT INTO winddown_journal (job, number, entry)
SELECT seq, 1, tenant FROM winddown_jobs
WHERE seq BETWEEN (SELECT low FROM winddown_migration) AND (SELECT high FROM winddown_migration)
  AND tenant IS NOT NULL;

-- Long arguments leave the rows that may still change. A completed job's never does. Arguments that
-- look like the mark of long ones go there too.
REPLACE INTO winddown_long_args (job, args)
SELECT seq, args FROM winddown_jobs
WHERE seq BETWEEN (SELECT low FROM winddown_migration) AND (SELECT high FROM winddown_migration)
  AND (state <> 'completed' AND length(CAST(args AS BLOB)) > 1000 OR args = '"winddown_long_args"');

-- Failed and cancelled jobs pin their parents. A list of ids, of 16 bytes each, is halved until one
-- is left, since taking them one by one would copy a long list as often as it has ids.
WITH RECURSIVE lists (dependant, ids) AS (
    SELECT id, parents FROM winddown_jobs
    WHERE seq BETWEEN (SELECT low FROM winddown_migration) AND (SELECT high FROM winddown_migration)
      AND state IN ('failed', 'cancelled') AND parents IS NOT NULL
    UNION ALL
    SELECT dependant, substr(ids, 1, length(ids) / 32 * 16) FROM lists WHERE length(ids) >= 32
    UNION ALL
    SELECT dependant, substr(ids, length(ids) / 32 * 16 + 1) FROM lists WHERE length(ids) >= 32
)
INSERT OR IGNORE INTO winddown_pins (dependant, parent)
SELECT dependant, ids FROM lists WHERE length(ids) = 16;

-- The options are searched as text, since those of a damaged row need not be JSON.
UPDATE winddown_jobs SET never_ahead = 1
WHERE seq BETWEEN (SELECT low FROM winddown_migration) AND (SELECT high FROM winddown_migration)
  AND state <> 'completed'
  AND (options GLOB '*"at_most_once":true*' OR options GLOB '*"max_crashes":[01][,}]*');

UPDATE winddown_jobs SET entries = 1, tenant = NULL
WHERE seq IN (
    SELECT job FROM winddown_journal
    WHERE job BETWEEN (SELECT low FROM winddown_migration) AND (SELECT high FROM winddown_migration)
);

UPDATE winddown_jobs SET args = '"winddown_long_args"'
WHERE seq IN (
    SELECT job FROM winddown_long_args
    WHERE job BETWEEN (SELECT low FROM winddown_migration) AND (SELECT high FROM winddown_migration)
) AND (args = '' OR state <> 'completed' AND length(CAST(args AS BLOB)) > 1000);
