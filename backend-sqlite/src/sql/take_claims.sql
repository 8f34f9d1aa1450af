DELETE FROM winddown_recent_claims WHERE queue = ?1 AND expires_at BETWEEN ?2 AND ?3
RETURNING claims
