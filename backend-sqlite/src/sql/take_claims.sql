DELETE FROM winddown_recent_claims
WHERE queue = CAST(?1 AS TEXT) AND expires_at BETWEEN ?2 AND ?3
RETURNING claims
