UPDATE OR FAIL winddown_jobs SET state = 'running', worker = ?3, exchange = ?4, claimed_at = ?5
WHERE seq BETWEEN ?1 AND ?2
