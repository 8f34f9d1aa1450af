UPDATE winddown_queue_settings
SET claims = (SELECT CAST(total(claims) AS INTEGER) FROM winddown_recent_claims WHERE queue = name)
WHERE name = CAST(?1 AS TEXT)
