INSERT INTO winddown_recent_claims (queue, expires_at, claims) VALUES (?1, ?2, ?3)
ON CONFLICT (queue, expires_at) DO UPDATE SET claims = claims + ?3
