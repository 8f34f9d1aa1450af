SELECT name, NULL, claims <> (SELECT total(claims) FROM winddown_recent_claims WHERE queue = name)
FROM winddown_queue_settings
WHERE name >= coalesce(CAST(?1 AS TEXT), '')
ORDER BY name
