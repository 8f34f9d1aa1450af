-- CAST keeps a damaged count in range.
UPDATE winddown_queue_settings SET claims = CAST(claims + ?2 AS INTEGER)
WHERE name = CAST(?1 AS TEXT)
