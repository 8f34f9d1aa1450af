UPDATE winddown_queue_settings SET held_until = NULL
WHERE name = CAST(?1 AS TEXT) AND +held_until <= ?2
