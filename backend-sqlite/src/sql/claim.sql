UPDATE winddown_jobs SET state = 'running', worker = ?2, exchange = ?3, claimed_at = ?4
WHERE seq = ?1
