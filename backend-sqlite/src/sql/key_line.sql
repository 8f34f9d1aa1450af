-- How many of the key's jobs are in progress, and the last place in its line.
SELECT coalesce((SELECT in_progress FROM winddown_keys WHERE name = ?1), 0),
       (SELECT max(place) FROM winddown_jobs INDEXED BY winddown_line
        WHERE key = ?1 AND place IS NOT NULL)
