-- The table is small. The plus sign has it scanned, whatever the statistics say.
DELETE FROM winddown_stops
WHERE +number <= (SELECT number FROM winddown_stops ORDER BY number DESC LIMIT 1 OFFSET ?1)
